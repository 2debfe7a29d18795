#include "supervisor/sandbox/requests.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

#include "policy/protocol/wire.h"
#include "supervisor/config/transfer.h"
#include "supervisor/sandbox/internal.h"

static int launcher_socket = -1;

void launcher_attach(int socket)
{
    launcher_socket = socket;
}

static bool fail_without_launcher(struct error *error)
{
    return error_set(error, ERROR_WORKER_FAILED, "the launcher has ended");
}

bool launcher_send(enum launcher_message kind, const struct buffer *fields, struct error *error)
{
    if (control_send(launcher_socket, kind, fields, NULL, error))
        return true;
    return error->code == ERROR_WORKER_FAILED && errno == EPIPE && fail_without_launcher(error);
}

void launcher_send_id(enum launcher_message kind, int64_t id)
{
    /* It fits, so a sandbox can be released when memory has run out. */
    uint8_t room[32];
    struct buffer fields = {.data = room, .capacity = sizeof room};
    struct wire_map map = wire_begin_map(&fields);
    struct error unused;
    wire_add_int(&map, "id", id);
    (void)!launcher_send(kind, &fields, &unused);
}

enum control_progress launcher_receive(int socket, struct launcher_answer *answer)
{
    answer->message = (struct control_message){0};
    return control_read(socket, answer->room, sizeof answer->room, &answer->message);
}

void launcher_read_error(struct error *error, struct bytes map)
{
    error_format(error, error_code_named(wire_text(wire_get(map, "code")), ERROR_WORKER_FAILED), 0, "%.*s",
                 BYTES_FORMAT(wire_text(wire_get(map, "message"))));
}

static bool await_reply(int socket, struct launcher_answer *reply, struct error *error)
{
    if (launcher_receive(socket, reply) != CONTROL_RECEIVED)
        return fail_without_launcher(error);
    if (reply->message.kind != LAUNCHER_DONE)
        launcher_read_error(error, reply->message.packed);
    return reply->message.kind == LAUNCHER_DONE;
}

bool launcher_call(enum launcher_message kind, const struct buffer *fields, struct launcher_answer *reply,
                   struct error *error)
{
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&one_at_a_time);
    bool is_done = launcher_send(kind, fields, error) && await_reply(launcher_socket, reply, error);
    pthread_mutex_unlock(&one_at_a_time);
    return is_done;
}

int launcher_take_fd(struct launcher_answer *reply, struct error *error)
{
    if (reply->message.fds.count == 1)
        return reply->message.fds.items[0];
    (void)error_set(error, ERROR_OVERLOADED, "cellkeep has too many files open");
    return -1;
}

bool launcher_locate(const struct tenant *tenant, bool is_data, const char *named, char real[PATH_MAX],
                     struct error *error)
{
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = wire_begin_map(&fields);
    wire_add_string(&map, "tenant", tenant->name);
    wire_add_bool(&map, "is_data", is_data);
    /* One byte too many is enough for the launcher to find it too long. */
    wire_add_bin(&map, "path", bytes_head(bytes_of_string(named), PATH_MAX));
    struct launcher_answer reply;
    AUTO_CLOSE int lookup =
        launcher_call(LAUNCHER_LOCATE, &fields, &reply, error) ? launcher_take_fd(&reply, error) : -1;
    if (lookup < 0 || !await_reply(lookup, &reply, error))
        return false;
    snprintf(real, PATH_MAX, "%.*s", BYTES_FORMAT(wire_data(wire_get(reply.message.packed, "real"))));
    return true;
}

int launcher_start_proxy(struct error *error)
{
    struct launcher_answer reply;
    return launcher_call(LAUNCHER_START_PROXY, NULL, &reply, error) ? launcher_take_fd(&reply, error) : -1;
}

bool launcher_read_config(struct config *fresh, const struct config *current, struct error *error)
{
    struct launcher_answer reply;
    AUTO_CLOSE int file =
        launcher_call(LAUNCHER_READ_CONFIG, NULL, &reply, error) ? launcher_take_fd(&reply, error) : -1;
    if (file < 0)
        return false;
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    void *packed = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (packed == MAP_FAILED)
        return error_errno(error, ERROR_NO_MEMORY, "cannot take the configuration");
    bool is_read = config_unpack(fresh, bytes_of(packed, size), current, error);
    munmap(packed, size);
    return is_read;
}

bool launcher_swap_config(bool *is_proxy_outdated, struct error *error)
{
    struct launcher_answer reply;
    if (!launcher_call(LAUNCHER_SWAP_CONFIG, NULL, &reply, error))
        return false;
    *is_proxy_outdated = wire_bool(wire_get(reply.message.packed, "is_proxy_outdated"), true);
    return true;
}

static bool call_about_file(enum launcher_message kind, const char *name, struct launcher_answer *reply,
                            struct error *error)
{
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = wire_begin_map(&fields);
    wire_add_bin(&map, "name", bytes_of_string(name));
    return launcher_call(kind, &fields, reply, error);
}

int launcher_open_file(const char *name, struct error *error)
{
    struct launcher_answer reply;
    return call_about_file(LAUNCHER_OPEN_FILE, name, &reply, error) ? launcher_take_fd(&reply, error) : -1;
}

bool launcher_commit_file(const char *name, struct error *error)
{
    struct launcher_answer reply;
    return call_about_file(LAUNCHER_COMMIT_FILE, name, &reply, error);
}

void launcher_remove_file(const char *name)
{
    struct launcher_answer reply;
    struct error unused;
    call_about_file(LAUNCHER_REMOVE_FILE, name, &reply, &unused);
}
