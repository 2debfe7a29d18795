#include "tests/fuzz/scripted_sandbox.h"

#include <sys/socket.h>

#include "supervisor/monitor/link.h"
#include "supervisor/sandbox/requests.h"
#include "supervisor/sandbox/sandbox.h"
#include "tests/fuzz/fuzz.h"

enum {
    CHANNEL,
    OUT,
    ERR,
    STREAM_COUNT,
    SILENCE_MICROSECONDS = 2000
};

struct launcher {
    struct event_base *loop;
};

struct pool {
    struct launcher *launcher;
};

struct sandbox {
    const struct sandbox_events *events;
    void *context;
    int ends[STREAM_COUNT][2]; /* the supervisor's, then the worker's */
    struct link link;
    struct event *timer, *readable;
    bool ready;
};

static struct bytes script;

void scripted_sandbox_load(struct bytes new_script)
{
    script = new_script;
}

/* What the socket will not take is lost, which is one more way to misbehave. */
static void send_bytes(struct sandbox *sandbox, int stream, struct bytes data)
{
    send(sandbox->ends[stream][1], data.data, data.size, MSG_NOSIGNAL);
}

static void send_frame(struct sandbox *sandbox, enum frame_kind kind, struct bytes payload)
{
    uint8_t header[FRAME_HEADER_SIZE];
    frame_write_header(header, kind, payload.size);
    send_bytes(sandbox, CHANNEL, bytes_of(header, sizeof header));
    send_bytes(sandbox, CHANNEL, payload);
}

/* One map has enough for every operation. */
static void answer_honestly(struct sandbox *sandbox, struct bytes request)
{
    AUTO_BUFFER struct buffer reply = {0};
    struct wire_map map = wire_begin_map(&reply);
    wire_add_string(&map, "status", "ok");
    wire_add_string(&map, "repr", "1");
    wire_add_int(&map, "size", 4);
    wire_add_bin(&map, "data", bytes_of_string("text"));
    wire_add_int(&map, "hash_seed", 1);
    /* A download has two pieces. */
    struct bytes op = wire_text(wire_get(request, "op"));
    if (bytes_is(op, "unpack_piece") ||
        (bytes_is(op, "read_folder") && wire_get(request, "cursor").size == 0))
        wire_add_int(&map, "cursor", 7);
    if (!bytes_is(op, "save"))
        send_frame(sandbox, FRAME_REPLY, buffer_bytes(&reply));
    if (wire_is_given(wire_get(request, "save"))) {
        send_frame(sandbox, FRAME_DATA, bytes_of_string("a chunk"));
        send_frame(sandbox, FRAME_REPLY, buffer_bytes(&reply));
    }
}

static void end_after_silence(struct sandbox *sandbox)
{
    evtimer_add(sandbox->timer, &(struct timeval){.tv_usec = SILENCE_MICROSECONDS});
}

static void answer(struct sandbox *sandbox, struct bytes request)
{
    if (script.size == 0) {
        answer_honestly(sandbox, request);
        return;
    }
    for (struct bytes part; (part = fuzz_take_part(&script, SCRIPT_MARK)).size > 0;) {
        uint8_t kind = part.data[0];
        bytes_skip(&part, 1);
        if (kind == 'h')
            answer_honestly(sandbox, request);
        else if (kind == 'r' || kind == 'o' || kind == 'e')
            send_bytes(sandbox, kind == 'r' ? CHANNEL : kind == 'o' ? OUT : ERR, part);
        else
            send_frame(sandbox, kind, part);
    }
    end_after_silence(sandbox);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct sandbox *sandbox = context;
    struct error error;
    struct frame frame;
    bool closed;
    REQUIRE(link_fill(&sandbox->link, &closed, &error));
    const unsigned allowed =
        FRAME_BIT(FRAME_REQUEST) | FRAME_BIT(FRAME_DATA) | FRAME_BIT(FRAME_END) | FRAME_BIT(FRAME_HOST_REPLY);
    for (enum wire_progress progress;
         (progress = link_next(&sandbox->link, allowed, &frame, &error)) != WIRE_PARTIAL;) {
        REQUIRE(progress == WIRE_COMPLETE);
        if (frame.kind != FRAME_DATA)
            answer(sandbox, frame.kind == FRAME_REQUEST ? frame.payload : BYTES_NONE);
    }
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct sandbox *sandbox = context;
    if (sandbox->ready) {
        event_del(sandbox->readable);
        sandbox->events->ended(sandbox->context,
                               &(struct sandbox_end){.cause = SANDBOX_SIGNALLED, .number = SIGSEGV});
        return;
    }
    sandbox->ready = true;
    sandbox->events->ready(
        sandbox->context,
        (struct sandbox_streams){sandbox->ends[CHANNEL][0], sandbox->ends[OUT][0], sandbox->ends[ERR][0]});
}

struct launcher *launcher_open(struct event_base *loop, const struct config *config, struct error *error)
{
    (void)config, (void)error;
    struct launcher *launcher = malloc(sizeof *launcher);
    REQUIRE(launcher != NULL);
    launcher->loop = loop;
    return launcher;
}

void launcher_close(struct launcher *launcher)
{
    free(launcher);
}

uint64_t launcher_max_sandboxes(const struct launcher *launcher, bool with_listeners)
{
    (void)launcher, (void)with_listeners;
    return 1000;
}

int launcher_start_proxy(struct error *error)
{
    (void)error_set(error, ERROR_INTERNAL, "there is no proxy here");
    return -1;
}

/* No path exists. */
bool launcher_locate(const struct tenant *tenant, bool is_data, const char *named, char real[PATH_MAX],
                     struct error *error)
{
    (void)tenant, (void)is_data;
    real[0] = '\0';
    return named[0] == '/' || error_set(error, ERROR_BAD_PARAMS, "a search path must be absolute");
}

struct pool *pool_create(struct launcher *launcher, const struct pool_spec *spec, struct error *error)
{
    (void)spec, (void)error;
    struct pool *pool = malloc(sizeof *pool);
    REQUIRE(pool != NULL);
    pool->launcher = launcher;
    return pool;
}

void pool_free(struct pool *pool)
{
    free(pool);
}

struct sandbox *sandbox_start(struct pool *pool, const struct sandbox_spec *spec,
                              const struct sandbox_events *events, void *context, struct error *error)
{
    (void)spec;
    struct sandbox *sandbox = malloc(sizeof *sandbox);
    REQUIRE(sandbox != NULL);
    *sandbox = (struct sandbox){.events = events, .context = context};
    for (int i = 0; i < STREAM_COUNT; i++)
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sandbox->ends[i]) == 0);
    REQUIRE(link_init(&sandbox->link, error));
    sandbox->link.fd = sandbox->ends[CHANNEL][1];
    sandbox->timer = evtimer_new(pool->launcher->loop, on_timer, sandbox);
    sandbox->readable =
        event_new(pool->launcher->loop, sandbox->link.fd, EV_READ | EV_PERSIST, on_readable, sandbox);
    REQUIRE(event_add(sandbox->readable, NULL) == 0);
    event_active(sandbox->timer, EV_TIMEOUT, 0);
    return sandbox;
}

bool sandbox_freeze(struct sandbox *sandbox)
{
    evtimer_del(sandbox->timer);
    return true;
}

void sandbox_thaw(struct sandbox *sandbox)
{
    (void)sandbox;
}

void sandbox_interrupt(struct sandbox *sandbox)
{
    answer(sandbox, BYTES_NONE);
    end_after_silence(sandbox);
}

void sandbox_stop_code(struct sandbox *sandbox)
{
    sandbox_interrupt(sandbox);
}

uint64_t sandbox_peak_memory(struct sandbox *sandbox)
{
    return sandbox_usage(sandbox).memory;
}

struct sandbox_usage sandbox_usage(struct sandbox *sandbox)
{
    (void)sandbox;
    return (struct sandbox_usage){.memory = MIB};
}

bool sandbox_ran_out_of_memory(const struct sandbox *sandbox)
{
    (void)sandbox;
    return false;
}

int64_t sandbox_template(const struct sandbox *sandbox)
{
    (void)sandbox;
    return 1;
}

void sandbox_describe(const struct sandbox *sandbox, struct buffer *out)
{
    (void)sandbox;
    struct wire_map map = wire_begin_map(out);
    wire_add_string(&map, "python", "scripted");
}

void sandbox_free(struct sandbox *sandbox)
{
    if (sandbox == NULL)
        return;
    event_free(sandbox->timer);
    event_free(sandbox->readable);
    link_free(&sandbox->link);
    for (int i = 0; i < STREAM_COUNT; i++) {
        close_fd(&sandbox->ends[i][0]);
        close_fd(&sandbox->ends[i][1]);
    }
    free(sandbox);
}

bool launcher_has_bases(const struct launcher *launcher)
{
    (void)launcher;
    return true;
}

int64_t sandbox_keep_base(struct sandbox *sandbox, struct error *error)
{
    (void)sandbox, (void)error;
    return 1;
}

void launcher_drop_base(struct launcher *launcher, int64_t base)
{
    (void)launcher;
    REQUIRE(base == 1);
}
