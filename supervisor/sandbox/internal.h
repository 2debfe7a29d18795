/* What the files of this folder share. */
#ifndef SUPERVISOR_SANDBOX_INTERNAL_H
#define SUPERVISOR_SANDBOX_INTERNAL_H

#include <sys/queue.h>
#include <time.h>

#include "supervisor/launcher/protocol.h"
#include "supervisor/sandbox/sandbox.h"

struct launcher {
    struct event_base *loop;
    enum tier tier;
    int events; /* the socket */
    struct event *events_readable;
    int64_t last_id;
    LIST_HEAD(, sandbox) sandboxes; /* that the launcher knows of, newest first */

    /* From the reply to OPEN. */
    uint64_t max_sandboxes;
    bool has_uids, has_freezer, has_watchdog, has_bases;
    int cgroup_version; /* of the controllers that cap memory and processes; 0 for none */
    char obstacle[400]; /* why there are none */
    char remedy[512];   /* for a failure to confine */
};

struct pool {
    struct launcher *launcher;
    int64_t id;
    bool is_on_disk;
    unsigned users; /* its owner, and each sandbox */
    double *cpu;
};

enum sandbox_state {
    STATE_RETRYING,  /* it ended before it was ready, and will be asked for again */
    STATE_REQUESTED, /* the launcher has been asked */
    STATE_STARTING,  /* its descriptors have come, and its worker's first frame has not */
    STATE_RUNNING,
    STATE_FREEZING,
    STATE_FROZEN,
    STATE_ENDING, /* its owner has not been told */
    STATE_ENDED
};

struct sandbox {
    struct pool *pool;
    LIST_ENTRY(sandbox) entry;
    int64_t id; /* 0 while the launcher knows nothing of it */
    enum sandbox_state state;
    const struct sandbox_events *events;
    void *context;
    enum sandbox_use use;
    struct limits limits;
    struct string_list search_paths;
    bool is_data; /* those are a session's own read-only paths */
    bool fills_base;
    int64_t base;
    bool has_retried;

    int fds[SANDBOX_FD_COUNT];
    char python[32];
    int64_t template;
    struct event *first_frame_event, *watchdog_event, *timer;
    double freeze_delay;
    uint64_t stops; /* how many STOPs were sent */

    /* As last read or reported. With no v2 cgroup, CPU time is the worker's own and the watchdog's report. */
    struct sandbox_usage usage;
    bool is_metered; /* its pool has been told of `usage.cpu` */
    uint64_t peak_memory;
    double worker_cpu, reported_cpu;
    bool has_worker_clock;
    clockid_t worker_clock;
    struct sandbox_end end;
};

/* A reply or an event. It is read in place, so that none is lost when memory has run out. */
struct launcher_answer {
    struct control_message message;
    uint8_t room[LAUNCHER_MAX_ANSWER];
};

/* requests.c */
MUST_CHECK bool launcher_send(enum launcher_message kind, const struct buffer *fields, struct error *error);
/* It fails only if the launcher has ended, which the socket of events will show. */
void launcher_send_id(enum launcher_message kind, int64_t id);
/* The caller owns the descriptors that come with it. */
MUST_CHECK enum control_progress launcher_receive(int socket, struct launcher_answer *answer);
/* Waits for the reply. A refusal becomes `error`. */
MUST_CHECK bool launcher_call(enum launcher_message kind, const struct buffer *fields,
                              struct launcher_answer *reply, struct error *error);
/* The one descriptor of a reply, or -1. */
MUST_CHECK int launcher_take_fd(struct launcher_answer *reply, struct error *error);
void launcher_read_error(struct error *error, struct bytes map);

/* launcher.c */
/* As launcher_open, in any tier that the launcher allows, and with no warning. */
MUST_CHECK struct launcher *launcher_open_tier(struct event_base *loop, enum tier tier, struct error *error);

/* sandbox.c */
/* Takes those of the event's descriptors that it needs. It may free the sandbox. */
void sandbox_handle_event(struct sandbox *sandbox, struct control_message *event);
/* The launcher has ended, and every sandbox with it. */
void sandbox_handle_launcher_end(struct sandbox *sandbox);

/* usage.c. It is 0 for a file that the sandbox does not have. */
uint64_t sandbox_read_number(const struct sandbox *sandbox, enum sandbox_fd file, const char *key);
/* Brings `usage.cpu`, and its pool's count, up to date. */
void sandbox_read_cpu(struct sandbox *sandbox);

#endif
