/*
 * Confined workers, as the rest of the supervisor sees them: processes to start, freeze, measure and end.
 * Only opening, closing, pool_create, sandbox_stop_code and sandbox_keep_base wait for the launcher. No event
 * is delivered from inside a call.
 */
#ifndef SUPERVISOR_SANDBOX_SANDBOX_H
#define SUPERVISOR_SANDBOX_SANDBOX_H

#include <event2/event.h>

#include "policy/protocol/control.h"
#include "supervisor/config/config.h"

/* The process that starts and ends them (supervisor/launcher/launcher.h). */
struct launcher;
/* One template, started at once and again if it dies or is stale, and the workers that wait ready. */
struct pool;
struct sandbox;

/* Call after launcher_attach. Warns once on standard error if there is no cgroup to use. */
MUST_CHECK struct launcher *launcher_open(struct event_base *loop, const struct config *config,
                                          struct error *error);
/* After every pool is freed. Waits until each process has ended and each cgroup is removed. */
void launcher_close(struct launcher *launcher);

/* The most descriptors that the supervisor holds for one sandbox. */
#define SANDBOX_DESCRIPTORS 9
/*
 * How many sandboxes can be alive at once, besides every tenant's spares, before descriptors run out. Half of
 * RLIMIT_NOFILE is left for connections and the store. It is never below 2, which grading needs.
 * A session that has the network takes one more, for its listener.
 */
uint64_t launcher_max_sandboxes(const struct launcher *launcher, bool with_listeners);

struct pool_spec {
    const struct tenant *tenant;
    const struct profile *profile; /* one of the tenant's */
    uint32_t hash_seed;
    bool is_trial; /* both are from launcher_read_config, and not yet in force */
    double *cpu;   /* grows by the seconds that its sandboxes use, and outlives them; or NULL */
};

MUST_CHECK struct pool *pool_create(struct launcher *launcher, const struct pool_spec *spec,
                                    struct error *error);
/* It lasts until each of its sandboxes is freed too. NULL is allowed. */
void pool_free(struct pool *pool);

struct sandbox_spec {
    struct limits limits;                   /* memory, processes, disk and files are enforced here */
    const struct string_list *search_paths; /* absolute host paths to show read-only as well; or NULL */
    struct bytes data_paths; /* in place of those, for a session: an array of real paths; or empty */
    enum sandbox_use use;
    /* At most one of these, with no such paths, and only if launcher_has_bases. See worker/folders.h. */
    bool fills_base;
    int64_t base; /* to start from: one that sandbox_keep_base gave for the same tenant; or 0 */
};

enum sandbox_cause {
    SANDBOX_NOT_STARTED, /* `error` says why; no tenant code ran */
    SANDBOX_EXITED,      /* `number` is the exit status */
    SANDBOX_SIGNALLED,   /* `number` is the signal */
    SANDBOX_OUT_OF_MEMORY
};

/* The word of the kernel and of the sandbox's init, never the worker's. */
struct sandbox_end {
    enum sandbox_cause cause;
    int number;
    const char *limit; /* the one for which the watchdog sent the signal; or NULL */
    struct error error;
};

struct sandbox_usage {
    double cpu;      /* seconds, of all its processes since it started */
    uint64_t memory; /* bytes now; after its end, the most that it held. Without the cache of its disk. */
};

/* The supervisor's ends: non-blocking, and closed by sandbox_free. */
struct sandbox_streams {
    int channel, stdout_pipe, stderr_pipe;
};

/* Each may free the sandbox. */
struct sandbox_events {
    /* The worker is confined, thawed, and its READY frame has been read. */
    void (*ready)(void *context, struct sandbox_streams streams);
    void (*frozen)(void *context);
    /* The worker has ended, or never started. No event follows. */
    void (*ended)(void *context, const struct sandbox_end *end);
};

/* Takes a ready worker that fits `spec`, or starts one. `spec` is copied. */
MUST_CHECK struct sandbox *sandbox_start(struct pool *pool, const struct sandbox_spec *spec,
                                         const struct sandbox_events *events, void *context,
                                         struct error *error);
/* Stops every process. True if that is confirmed already; otherwise `frozen` or `ended` follows. */
MUST_CHECK bool sandbox_freeze(struct sandbox *sandbox);
/* Undoes sandbox_freeze, confirmed or not. A sandbox that cannot be thawed is ended. */
void sandbox_thaw(struct sandbox *sandbox);
/* Sends FRAME_TRACEBACK_SIGNAL to the worker. */
void sandbox_interrupt(struct sandbox *sandbox);
/* Sends it FRAME_INTERRUPT_SIGNAL. This waits for the launcher, so that it cannot come during a later
 * request. */
void sandbox_stop_code(struct sandbox *sandbox);
/* Valid from `ready` until sandbox_free. */
struct sandbox_usage sandbox_usage(struct sandbox *sandbox);
/* Likewise: the most that it has held. Where the kernel does not say, what it holds now. */
uint64_t sandbox_peak_memory(struct sandbox *sandbox);
/* Whether the kernel has killed any of its processes for its memory. If so, `ended` follows. */
bool sandbox_ran_out_of_memory(const struct sandbox *sandbox);
/* The launcher's number for its template. A later template has a higher one. Before `ready`, it may be 0. */
int64_t sandbox_template(const struct sandbox *sandbox);
/* From `ready` on: appends {python, isolation: {tier, layers}}, as in force. */
void sandbox_describe(const struct sandbox *sandbox, struct buffer *out);
/* Kills every process at once and delivers no more events. The rest of the teardown goes on behind. */
void sandbox_free(struct sandbox *sandbox);

/* False without root, before Linux 6.15, in the lower tiers, and for a command that exits after one request.
 */
bool launcher_has_bases(const struct launcher *launcher);
/*
 * Keeps the folders of a sandbox that has `fills_base`, is ready and has not ended, and returns the base's
 * number. Sandboxes can be started from it at once. Returns 0 if it fails, as when the tenant has 64 bases.
 * Either way, the caller must call sandbox_free next.
 */
MUST_CHECK int64_t sandbox_keep_base(struct sandbox *sandbox, struct error *error);
/* Its files are freed when the last sandbox that was started from it ends. Closing the launcher drops all. */
void launcher_drop_base(struct launcher *launcher, int64_t base);

#endif
