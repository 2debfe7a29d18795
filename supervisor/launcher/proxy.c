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

/* With the last of `file`, if it has any. A proxy that has failed already has left its reason to be read. */
static bool send_with_file(int socket, enum proxy_kind kind, const struct buffer *body,
                           const struct config_values *file, struct error *error)
{
    const char *path = config_last(&file->texts);
    AUTO_CONTROL_FDS struct control_fds fds = {.count = 0};
    if (path != NULL &&
        (fds.items[fds.count++] = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) < 0)
        return error_errno(error, ERROR_BAD_INPUT, "%s: cannot read %s", config_last(&file->origins), path);
    return control_send(socket, kind, body, &fds, error) || error->code == ERROR_WORKER_FAILED;
}

static bool send_secret(int socket, const struct config_values *keys, struct error *error)
{
    AUTO_BUFFER struct buffer body = {0};
    struct wire_map map = wire_begin_map(&body);
    wire_add_string(&map, "name", config_last(&keys[SECRET_NAME].texts));
    wire_add_string(&map, "host", config_last(&keys[SECRET_HOST].texts));
    wire_add_string(&map, "path", config_last(&keys[SECRET_PATH].texts));
    wire_add_string(&map, "origin", config_last(&keys[SECRET_FILE].origins));
    return send_with_file(socket, PROXY_SECRET, &body, &keys[SECRET_FILE], error);
}

static bool send_route(int socket, const struct profile *profile, struct error *error)
{
    AUTO_BUFFER struct buffer body = {0};
    struct wire_map map = wire_begin_map(&body);
    wire_add_string(&map, "name", profile_route(profile));
    wire_add_string(&map, "upstream_proxy", config_last(&profile->network[NETWORK_UPSTREAM].texts));
    wire_add_string(&map, "origin", config_last(&profile->network[NETWORK_CA_FILE].origins));
    return send_with_file(socket, PROXY_ROUTE, &body, &profile->network[NETWORK_CA_FILE], error);
}

static bool needs_route(const struct profile *profile)
{
    return profile->has_route && profile_has_network(profile);
}

static bool send_settings(const struct machine *machine, int socket, struct error *error)
{
    const struct config *config = machine->config;
    bool is_sent = send_route(socket, &(struct profile){0}, error);
    for (size_t i = 0; is_sent && i < config->secret_count; i++)
        is_sent = send_secret(socket, config->secrets[i].keys, error);
    for (size_t i = 0; is_sent && i < config->profile_count; i++)
        is_sent = !needs_route(config->profiles[i]) || send_route(socket, config->profiles[i], error);
    const struct control_fds authority = {{machine->authority}, 1};
    return is_sent && (control_send(socket, PROXY_START, NULL, &authority, error) || errno == EPIPE ||
                       errno == ECONNRESET);
}

static uint64_t mix(uint64_t digest, const char *text)
{
    return text != NULL ? XXH64(text, strlen(text), digest) : digest + 1;
}

/* The proxy keeps a secret's file open, and reads a ca_file once. */
static uint64_t mix_file(uint64_t digest, const struct config_values *file, bool is_read_once)
{
    struct stat status = {0};
    if (file->texts.count > 0)
        stat(config_last(&file->texts), &status);
    return XXH64(&status.st_ctim, is_read_once ? sizeof status.st_ctim : 0, digest + status.st_ino);
}

/* A sum, as the order of the sections means nothing. */
static uint64_t digest_of(const struct config *config)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < config->secret_count; i++) {
        uint64_t digest = 0;
        for (size_t key = 0; key < SECRET_KEY_COUNT; key++)
            digest = mix(digest, config_last(&config->secrets[i].keys[key].texts));
        sum += mix_file(digest, &config->secrets[i].keys[SECRET_FILE], false);
    }
    for (size_t i = 0; i < config->profile_count; i++) {
        const struct profile *profile = config->profiles[i];
        if (needs_route(profile))
            sum +=
                mix_file(mix(mix(0, profile->name), config_last(&profile->network[NETWORK_UPSTREAM].texts)),
                         &profile->network[NETWORK_CA_FILE], true);
    }
    return sum;
}

bool proxy_is_outdated(const struct machine *machine)
{
    return machine->proxy_digest != digest_of(machine->config);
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
    machine->proxy_digest = digest_of(machine->config);
    if (machine->authority < 0)
        machine->authority = memfd_create("authority", MFD_ALLOW_SEALING | MFD_CLOEXEC);
    if (machine->authority < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket->items) != 0)
        return error_errno(error, ERROR_OVERLOADED, "cannot create the proxy's descriptors");
    socket->count = 1;
    bool is_started = spawn(machine, socket->items[1], error);
    close_fd(&socket->items[1]);
    return is_started && send_settings(machine, socket->items[0], error);
}

void proxy_stop(struct machine *machine)
{
    if (machine->proxy != 0 && kill(machine->proxy, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(machine->proxy, NULL, 0));
    machine->proxy = 0;
}
