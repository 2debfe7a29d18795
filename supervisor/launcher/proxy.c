/* Starts cellkeep-proxy, and tells it what the supervisor may not choose. No secret is read here. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <xxhash.h>

#include "supervisor/launcher/internal.h"

/* With a socket of -1 nothing is sent, and only the digest is made. */
struct sender {
    int socket;
    uint64_t digest; /* a sum, as the order of the sections means nothing */
};

/* With the last of `file`, if it has any. A proxy that has failed already has left its reason to be read. */
static bool send_with_file(struct sender *sender, enum proxy_kind kind, struct wire_map *body,
                           const struct config_values *file, struct error *error)
{
    const char *path = config_last(&file->texts);
    AUTO_CONTROL_FDS struct control_fds fds = {.count = 0};
    struct stat status = {0};
    if (path != NULL &&
        ((fds.items[fds.count++] = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) < 0 ||
         fstat(fds.items[0], &status) != 0))
        return error_errno(error, ERROR_BAD_INPUT, "%s: cannot read %s", config_last(&file->origins), path);
    /* The proxy reads a secret's file again at each use, and a ca_file only once. */
    uint64_t version = XXH64(&status.st_ctim, kind == PROXY_ROUTE ? sizeof status.st_ctim : 0, status.st_ino);
    sender->digest += XXH64(body->out->data, body->out->size, version);
    wire_add_string(body, "origin", config_last(&file->origins));
    return sender->socket < 0 || control_send(sender->socket, kind, body->out, &fds, error) ||
           error->code == ERROR_WORKER_FAILED;
}

static bool send_secret(struct sender *sender, const struct config_values *keys, struct error *error)
{
    AUTO_BUFFER struct buffer body = {0};
    struct wire_map map = wire_begin_map(&body);
    wire_add_string(&map, "name", config_last(&keys[SECRET_NAME].texts));
    wire_add_string(&map, "host", config_last(&keys[SECRET_HOST].texts));
    wire_add_string(&map, "path", config_last(&keys[SECRET_PATH].texts));
    return send_with_file(sender, PROXY_SECRET, &map, &keys[SECRET_FILE], error);
}

static bool send_route(struct sender *sender, const struct profile *profile, struct error *error)
{
    AUTO_BUFFER struct buffer body = {0};
    struct wire_map map = wire_begin_map(&body);
    wire_add_string(&map, "name", profile_route(profile));
    wire_add_string(&map, "upstream_proxy", config_last(&profile->network[NETWORK_UPSTREAM].texts));
    return send_with_file(sender, PROXY_ROUTE, &map, &profile->network[NETWORK_CA_FILE], error);
}

static bool send_settings(struct sender *sender, const struct config *config, struct error *error)
{
    bool is_sent = send_route(sender, &(struct profile){0}, error);
    for (size_t i = 0; is_sent && i < config->secret_count; i++)
        is_sent = send_secret(sender, config->secrets[i].keys, error);
    for (size_t i = 0; is_sent && i < config->profile_count; i++)
        if (config->profiles[i]->has_route && profile_has_network(config->profiles[i]))
            is_sent = send_route(sender, config->profiles[i], error);
    return is_sent;
}

bool proxy_is_outdated(const struct machine *machine)
{
    struct sender sender = {.socket = -1};
    return !send_settings(&sender, machine->config, &(struct error){0}) ||
           sender.digest != machine->proxy_digest;
}

static bool spawn(struct machine *machine, int socket, struct error *error)
{
    if (machine->proxy_uid == 0 && machine->uids.count > 0 &&
        !uids_take(&machine->uids, &machine->proxy_uid, error))
        return false;
    char path[PATH_MAX], uid[32];
    int folder = (int)(strrchr(machine->program, '/') - machine->program);
    snprintf(path, sizeof path, "%.*s/cellkeep-proxy", folder, machine->program);
    snprintf(uid, sizeof uid, "--uid=%u", machine->proxy_uid);
    const char *arguments[] = {path + folder + 1, machine->proxy_uid != 0 ? uid : NULL, NULL};
    return program_start(path, arguments, socket, &machine->proxy, error);
}

bool proxy_start(struct machine *machine, struct control_fds *socket, struct error *error)
{
    if (!config_has_network(machine->config))
        return error_set(error, ERROR_FORBIDDEN, "no profile allows a host");
    proxy_stop(machine);
    if (machine->authority < 0)
        machine->authority = memfd_create("authority", MFD_ALLOW_SEALING | MFD_CLOEXEC);
    if (machine->authority < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket->items) != 0)
        return error_errno(error, ERROR_OVERLOADED, "cannot create the proxy's descriptors");
    socket->count = 1;
    struct sender sender = {.socket = socket->items[0]};
    bool is_started = spawn(machine, socket->items[1], error);
    close_fd(&socket->items[1]);
    is_started = is_started && send_settings(&sender, machine->config, error);
    machine->proxy_digest = sender.digest;
    return is_started && (control_send(sender.socket, PROXY_START, NULL,
                                       &(struct control_fds){{machine->authority}, 1}, error) ||
                          errno == EPIPE || errno == ECONNRESET);
}

void proxy_stop(struct machine *machine)
{
    if (machine->proxy != 0 && kill(machine->proxy, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(machine->proxy, NULL, 0));
    machine->proxy = 0;
}
