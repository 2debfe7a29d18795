#include "tests/fuzz/rig.h"

#include <ftw.h>
#include <signal.h>
#include <sys/mman.h>

#include "policy/protocol/wire.h"
#include "supervisor/api/rpc/rpc.h"
#include "tests/fuzz/scripted_sandbox.h"

/* Making a store takes several times as long as serving an input, so one service serves many. */
#define USES_OF_A_SERVICE 200

static struct rig the_rig;

void rig_set_done(void *rig, const struct error *error)
{
    (void)error;
    ((struct rig *)rig)->done = true;
}

void rig_wait(struct rig *rig)
{
    while (!rig->done)
        REQUIRE(event_base_loop(rig->loop, EVLOOP_ONCE) == 0);
    rig->done = false;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

__attribute__((destructor)) static void remove_store(void)
{
    if (the_rig.config.store != NULL)
        nftw(the_rig.config.store, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void start_service(struct rig *rig)
{
    struct error error;
    signal(SIGPIPE, SIG_IGN);
    *rig = (struct rig){.loop = event_base_new(), .uses_left = USES_OF_A_SERVICE};
    REQUIRE(config_init(&rig->config, &error));
    rig->config.store = strdup("/dev/shm/cellkeep-fuzz-XXXXXX");
    REQUIRE(rig->config.store != NULL && mkdtemp(rig->config.store) != NULL);
    rig->service = service_create(rig->loop, &rig->config, &error);
    REQUIRE(rig->service != NULL);
}

static void stop_service(struct rig *rig)
{
    service_stop(rig->service, 0, rig_set_done, rig);
    rig_wait(rig);
    service_free(take_pointer(&rig->service));
    event_base_free(rig->loop);
    remove_store();
    config_free(&rig->config);
}

struct rig *rig_begin(struct bytes input, struct bytes script)
{
    struct rig *rig = &the_rig;
    if (rig->service == NULL)
        start_service(rig);
    /* These leave state that `sessions` does not list. */
    if (memmem(input.data, input.size, "temporary", 9) != NULL ||
        memmem(input.data, input.size, "more", 4) != NULL)
        rig->uses_left = 1;
    scripted_sandbox_load(script);
    rig->input = memfd_create("input", 0);
    rig->output = memfd_create("output", 0);
    REQUIRE(pwrite(rig->input, input.data, input.size, 0) == (ssize_t)input.size);
    return rig;
}

static void keep_result(void *result, const struct error *error, struct bytes reply)
{
    REQUIRE(error == NULL);
    buffer_append_bytes(result, reply);
    the_rig.done = true;
}

static void ask(struct rig *rig, const char *method, struct bytes params, struct buffer *result)
{
    static const struct request_events events = {.reply = keep_result};
    struct error error;
    REQUIRE(service_request(rig->service, rig->config.tenants[0], bytes_of_string(method), params, &events,
                            result, &error) != NULL);
    rig_wait(rig);
}

static void delete_sessions(struct rig *rig)
{
    AUTO_BUFFER struct buffer listing = {0};
    ask(rig, "sessions", BYTES_NONE, &listing);
    struct wire_items sessions = wire_items_of(wire_get(buffer_bytes(&listing), "sessions"));
    for (struct bytes session; wire_next(&sessions, &session);) {
        AUTO_BUFFER struct buffer params = {0};
        AUTO_BUFFER struct buffer ignored = {0};
        struct wire_map map = wire_begin_map(&params);
        wire_add_value(&map, "session", wire_get(session, "session"));
        ask(rig, "delete", buffer_bytes(&params), &ignored);
    }
}

void rig_end(struct rig *rig, struct buffer *output)
{
    off_t size = lseek(rig->output, 0, SEEK_END);
    REQUIRE(pread(rig->output, buffer_reserve(output, (size_t)size), (size_t)size, 0) == size);
    output->size += (size_t)size;
    close_fd(&rig->input);
    close_fd(&rig->output);
    if (--rig->uses_left == 0)
        stop_service(rig);
    else
        delete_sessions(rig);
}

void rig_serve_rpc(struct bytes input, struct bytes script, struct buffer *output)
{
    struct error error;
    struct rig *rig = rig_begin(input, script);
    struct rpc_setup setup = {
        .loop = rig->loop,
        .service = rig->service,
        .input = rig->input,
        .output = rig->output,
        .tenant = rig->config.tenants[0],
        .finished = rig_set_done,
        .context = rig,
    };
    struct rpc *rpc = rpc_create(&setup, &error);
    REQUIRE(rpc != NULL);
    rig_wait(rig);
    rpc_free(rpc);
    rig_end(rig, output);

    for (struct bytes rest = buffer_bytes(output); rest.size > 0;) {
        struct wire_scan scan = {0};
        REQUIRE(wire_scan(&scan, rest, &error) == WIRE_COMPLETE);
        REQUIRE(wire_type_of(rest) == WIRE_ARRAY && wire_items_of(rest).left >= 3);
        bytes_skip(&rest, scan.size);
    }
}
