/*
 * A hostile supervisor against the launcher's table. An input is a series of packets, parted by MARK. The
 * linker puts the functions below in place of all that would start a process, signal one, or claim a cgroup
 * or a uid, and this file plays each template. No template may be asked for more than the tenant is allowed.
 */
#include <fcntl.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "policy/confine/view.h"
#include "supervisor/launcher/internal.h"
#include "tests/fuzz/fuzz.h"

#define MARK "\n--\n"
/* In place of a packet: every sandbox's init ends. */
#define END_SANDBOXES "end"
#define SEARCH_ROOT "/cellkeep-fuzz/root"
#define DATA_ROOT "/data"
#define MAX_HELD 256

struct held {
    int items[MAX_HELD];
    size_t count;
};

static struct held templates, links;
static char folder[] = "/dev/shm/cellkeep-fuzz-XXXXXX";
static struct config config;

void __wrap_cgroups_open(struct cgroups *cgroups, pid_t supervisor)
{
    *cgroups = (struct cgroups){.supervisor = supervisor};
}

bool __wrap_uids_are_available(void)
{
    return false;
}

bool __wrap_uids_is_host_root(void)
{
    return false;
}

bool __wrap_filter_compile(unsigned context, uint32_t architecture, struct buffer *program,
                           struct error *error)
{
    buffer_printf(program, "a filter");
    return true;
}

static void hold(struct held *held, int fd)
{
    if (held->count < MAX_HELD)
        held->items[held->count++] = fd;
    else
        close(fd);
}

static void close_all(struct held *held)
{
    while (held->count > 0)
        close(held->items[--held->count]);
}

int __wrap_posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int socket, int as)
{
    REQUIRE(fcntl(socket, F_SETFL, O_NONBLOCK) == 0);
    hold(&templates, dup(socket));
    return 0;
}

/* A pid of 0 is never waited for. */
int __wrap_posix_spawn(pid_t *pid)
{
    *pid = 0;
    return 0;
}

int __wrap_sys_pidfd_send_signal(void)
{
    return 0;
}

static void check_spawn(msgpack_object body)
{
    const struct limits *ceiling = &config.profiles[0]->limits;
    struct control_spawn spawn;
    struct error error;
    REQUIRE(control_spawn_unpack(&spawn, body, &error));
    REQUIRE(spawn.limits.memory <= ceiling->memory && spawn.limits.processes <= ceiling->processes);
    REQUIRE(spawn.limits.disk <= ceiling->disk && spawn.limits.files <= ceiling->files);
    REQUIRE(spawn.limits.memory > 0 && spawn.limits.disk > 0); /* to a tmpfs, 0 means no limit */
    for (size_t i = 0; i < spawn.search_paths.count; i++)
        REQUIRE(view_is_within(spawn.search_paths.items[i], spawn.is_discovery ? SEARCH_ROOT : DATA_ROOT) &&
                strstr(spawn.search_paths.items[i], "/../") == NULL);
    string_list_free(&spawn.search_paths);
}

static bool play_template(int socket)
{
    AUTO_CONTROL_MESSAGE struct control_message message = {0};
    if (control_receive(socket, &message) != CONTROL_RECEIVED)
        return false;
    if (message.kind == CONTROL_SPAWN) {
        check_spawn(message.body.data);
        struct error unheard;
        AUTO_CONTROL_FDS struct control_fds pidfds = {{eventfd(0, 0), eventfd(0, 0)}, 2};
        (void)!control_send(message.fds.items[SPAWN_LINK], CONTROL_STARTED, NULL, &pidfds, &unheard);
        hold(&links, take_fd(&message.fds.items[SPAWN_LINK]));
    }
    return true;
}

/* Keeps the socket of events unread, so that it can fill, and waits for the thread of a lookup. */
static void read_reply(int socket, uint8_t request, int *events)
{
    AUTO_CONTROL_MESSAGE struct control_message reply = {0};
    if (control_receive(socket, &reply) != CONTROL_RECEIVED || reply.kind != LAUNCHER_DONE)
        return;
    REQUIRE(reply.packed.size < LAUNCHER_MAX_ANSWER);
    if (request == LAUNCHER_OPEN) {
        close_fd(events);
        *events = take_fd(&reply.fds.items[0]);
    } else if (request == LAUNCHER_LOCATE) {
        AUTO_CONTROL_MESSAGE struct control_message second = {0};
        REQUIRE(control_receive(reply.fds.items[0], &second) == CONTROL_RECEIVED);
        REQUIRE(second.kind == LAUNCHER_REFUSED); /* the search root does not exist */
    }
}

static void remove_folder(void)
{
    for (size_t i = 0; i < config.output_count; i++)
        unlink(config.outputs[i].path);
    REQUIRE(rmdir(folder) == 0); /* so no other file was made */
}

static void configure(void)
{
    struct error error;
    REQUIRE(mkdtemp(folder) != NULL && config_init(&config, &error));
    config.tenants[0]->is_operator = false;
    config.ready_workers = 2;
    REQUIRE(string_list_add(&config.tenants[0]->search_roots, bytes_of_string(SEARCH_ROOT), &error));
    REQUIRE(string_list_add(&config.tenants[0]->data_roots, bytes_of_string(DATA_ROOT), &error));
    REQUIRE(config_add_output(&config, "results", OUTPUT_REPORT, &error));
    REQUIRE(config_add_output(&config, "journal", OUTPUT_JOURNAL, &error));
    for (size_t i = 0; i < config.output_count; i++) {
        free(config.outputs[i].path);
        REQUIRE(asprintf(&config.outputs[i].path, "%s/%s", folder, config.outputs[i].name) > 0);
    }
    atexit(remove_folder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (config.tenants == NULL)
        configure();
    int pair[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
    struct launcher_state launcher = {.loop = event_base_new(), .config = &config, .socket = pair[0]};
    AUTO_CLOSE int events = -1;
    struct bytes input = bytes_of(data, size);
    for (struct bytes packet; (packet = fuzz_take_part(&input, MARK)).size > 0;) {
        /* Closing waits for every init and template, as it would for real ones. */
        if (packet.data[0] == LAUNCHER_CLOSE)
            close_all(&templates);
        if (packet.data[0] == LAUNCHER_CLOSE || bytes_is(packet, END_SANDBOXES))
            close_all(&links);
        if (!bytes_is(packet, END_SANDBOXES)) {
            REQUIRE(send(pair[1], packet.data, packet.size, 0) == (ssize_t)packet.size);
            if (!requests_answer_next(&launcher))
                break;
            read_reply(pair[1], packet.data[0], &events);
        }
        event_base_loop(launcher.loop, EVLOOP_NONBLOCK);
        for (size_t i = 0; i < templates.count; i++)
            while (play_template(templates.items[i]))
                continue;
        event_base_loop(launcher.loop, EVLOOP_NONBLOCK);
    }
    close_all(&templates);
    close_all(&links);
    requests_finish(&launcher);
    event_base_free(launcher.loop);
    close(pair[0]);
    close(pair[1]);
    return 0;
}
