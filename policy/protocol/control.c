#include "policy/protocol/control.h"

#include <sys/socket.h>

#include "policy/protocol/fields.h"
#include "policy/protocol/wire.h"

union ancillary {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int) * CONTROL_MAX_FDS)];
};

bool control_send(int socket, unsigned kind, const struct buffer *body, const struct control_fds *fds,
                  struct error *error)
{
    static const uint8_t empty_map = 0x80;
    if (body != NULL && body->failed)
        return error_no_memory(error);
    struct bytes map = body != NULL ? buffer_bytes(body) : bytes_of(&empty_map, 1);
    if (map.size >= CONTROL_MAX_SIZE)
        return error_set(error, ERROR_TOO_LARGE, "a worker's paths and settings must fit in %d KiB",
                         (int)(CONTROL_MAX_SIZE / KIB));

    uint8_t head = (uint8_t)kind;
    struct iovec parts[] = {{&head, 1}, {(void *)map.data, map.size}};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    union ancillary ancillary = {.space = {0}};
    if (fds != NULL && fds->count > 0) {
        size_t size = fds->count * sizeof(int);
        ancillary.header =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(ancillary.space + CMSG_LEN(0), fds->items, size);
        packet.msg_control = &ancillary;
        packet.msg_controllen = CMSG_SPACE(size);
    }
    if (TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) < 0)
        return error_errno(error, ERROR_WORKER_FAILED, "cannot send a control message");
    return true;
}

void control_send_failure(int socket, const struct error *failure)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error unheard;
    wire_put_error(&body, failure);
    (void)!control_send(socket, CONTROL_FAILED, &body, NULL, &unheard);
}

/* A peer that left our messages unread is reported once, ahead of its own last words. */
static ssize_t receive(int socket, struct msghdr *packet, int flags)
{
    ssize_t size;
    do
        size = recvmsg(socket, packet, flags);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    return size;
}

enum control_progress control_read(int socket, uint8_t *room, size_t size, struct control_message *message)
{
    union ancillary ancillary;
    struct msghdr packet = {.msg_iov = &(struct iovec){room, size},
                            .msg_iovlen = 1,
                            .msg_control = &ancillary,
                            .msg_controllen = CMSG_LEN(sizeof message->fds.items)};
    ssize_t received = receive(socket, &packet, MSG_CMSG_CLOEXEC);
    if (received < 0)
        return errno == EAGAIN ? CONTROL_NOTHING_YET : CONTROL_CLOSED;
    if (packet.msg_controllen >= CMSG_LEN(0) && ancillary.header.cmsg_type == SCM_RIGHTS) {
        message->fds.count = (ancillary.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(message->fds.items, ancillary.space + CMSG_LEN(0), message->fds.count * sizeof(int));
    }
    if (packet.msg_flags & MSG_CTRUNC)
        control_fds_close(&message->fds);
    if (received == 0 || (packet.msg_flags & MSG_TRUNC))
        return CONTROL_CLOSED;
    message->kind = room[0];
    message->packed = bytes_of(room + 1, (size_t)received - 1);
    struct wire_scan scan = {0};
    struct error unused;
    bool is_value = wire_scan_short(&scan, message->packed, CONTROL_MAX_SIZE, &unused) == WIRE_COMPLETE;
    return is_value && scan.size == message->packed.size ? CONTROL_RECEIVED : CONTROL_CLOSED;
}

enum control_progress control_receive(int socket, struct control_message *message)
{
    ssize_t size = receive(socket, &(struct msghdr){0}, MSG_PEEK | MSG_TRUNC);
    if (size < 0 && errno == EAGAIN)
        return CONTROL_NOTHING_YET;
    if (size <= 0 || (size_t)size > CONTROL_MAX_SIZE)
        return CONTROL_CLOSED;
    uint8_t *room = buffer_reserve(&message->packet, (size_t)size);
    struct error unused;
    bool is_whole = room != NULL && control_read(socket, room, (size_t)size, message) == CONTROL_RECEIVED &&
                    unpack(&message->body, message->packed, &unused);
    return is_whole ? CONTROL_RECEIVED : CONTROL_CLOSED;
}

void control_fds_close(struct control_fds *fds)
{
    while (fds->count > 0)
        close_fd(&fds->items[--fds->count]);
}

void control_message_free(struct control_message *message)
{
    control_fds_close(&message->fds);
    msgpack_unpacked_destroy(&message->body);
    buffer_free(&message->packet);
}

#define SETUP(name, kind) FIELD(struct control_setup, name, FIELD_##kind)
#define SPAWN(name, kind) FIELD(struct control_spawn, name, FIELD_##kind)

static const struct field setup_fields[] = {
    SETUP(tier, PLAIN),       SETUP(venv, PATH),        SETUP(store, PATH),
    SETUP(temporary, PATH),   SETUP(preloads, STRINGS), SETUP(rules, STRINGS),
    SETUP(ro_binds, STRINGS), SETUP(writable, STRINGS), SETUP(environment, STRINGS),
    SETUP(hash_seed, PLAIN),  SETUP(cores, PLAIN),      SETUP(landlock_abi, PLAIN),
    SETUP(warm, PLAIN),       SETUP(has_uids, PLAIN),   {0},
};

static const struct field spawn_fields[] = {
    SPAWN(use, PLAIN),
    SPAWN(uid, PLAIN),
    SPAWN(limits, PLAIN),
    SPAWN(has_unified_cgroup, PLAIN),
    SPAWN(has_watchdog, PLAIN),
    SPAWN(has_broker, PLAIN),
    SPAWN(needs_rlimits, PLAIN),
    SPAWN(is_spare, PLAIN),
    SPAWN(is_on_disk, PLAIN),
    SPAWN(fills_base, PLAIN),
    SPAWN(has_base, PLAIN),
    SPAWN(search_paths, STRINGS),
    SPAWN(reuse_filter, BYTES),
    SPAWN(is_discovery, PLAIN),
    {0},
};

void control_setup_pack(struct buffer *out, const struct control_setup *setup)
{
    fields_pack(out, setup_fields, setup);
}

bool control_setup_unpack(struct control_setup *setup, msgpack_object body, struct error *error)
{
    *setup = (struct control_setup){0};
    return fields_unpack(setup_fields, setup, body, error);
}

void control_spawn_pack(struct buffer *out, const struct control_spawn *spawn)
{
    fields_pack(out, spawn_fields, spawn);
}

bool control_spawn_unpack(struct control_spawn *spawn, msgpack_object body, struct error *error)
{
    *spawn = (struct control_spawn){0};
    return fields_unpack(spawn_fields, spawn, body, error);
}
