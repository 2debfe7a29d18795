/* What the files of the launcher's process share. */
#ifndef SUPERVISOR_LAUNCHER_INTERNAL_H
#define SUPERVISOR_LAUNCHER_INTERNAL_H

#include <event2/event.h>
#include <limits.h>
#include <pthread.h>
#include <sys/queue.h>

#include "supervisor/config/config.h"
#include "supervisor/launcher/cgroup.h"
#include "supervisor/launcher/path_watch.h"
#include "supervisor/launcher/protocol.h"
#include "supervisor/launcher/uids.h"

/* A file system that a thread makes for a sandbox: a disk, or a tmpfs that is to become a base. */
struct volume {
    pthread_t maker;       /* has all the rest to itself until it is joined */
    char folder[PATH_MAX]; /* the host's, for a disk; or empty */
    struct limits limits;
    bool is_for_base;
    int link;
    int mount; /* attached nowhere, and kept only for a base; or -1 */
};

/* The volume of a sandbox that has been ended, over which others can lay their folders. */
struct base {
    LIST_ENTRY(base) entry;
    int64_t id;
    struct tenant *tenant; /* held */
    unsigned users;        /* the supervisor, and each sandbox that has not been sent it yet */
    uid_t owner;           /* of its files */
    int mount;
    int filler; /* a pidfd of that sandbox's init */
};

/* What a sandbox or a template holds until its processes have ended. */
struct pending_cleanup {
    TAILQ_ENTRY(pending_cleanup) entry;
    pid_t parent; /* or 0 */
    int link;     /* or -1; init holds the other end until it has cleaned up */
    uid_t uid;    /* or 0 */
    struct cgroup cgroup;
    struct volume *volume; /* or NULL */
};

TAILQ_HEAD(launch_queue, launch);

/* All that exists between OPEN and CLOSE: what this machine offers, and the sandboxes on it. */
struct machine {
    struct event_base *loop;
    const struct config *config;
    pid_t supervisor;
    enum tier tier;
    char program[PATH_MAX];   /* cellkeep-worker */
    char *store;              /* its real path; or NULL */
    char *temporary;          /* as in struct control_setup */
    char *disk_folder;        /* the real path for workspaces on disk; NULL if no profile has them */
    struct buffer filters[2]; /* without FILTER_TRACKING, and with it */
    struct buffer reuse_filter;
    struct cgroups cgroups;
    struct uids uids;  /* its count is 0 if sessions keep the launcher's uid */
    bool has_freezer;  /* otherwise init stops a session with signals */
    bool has_watchdog; /* init measures each session, as cgroups and mounts do not do it all */
    bool has_broker;   /* init answers the calls that no mount or uid makes safe */
    bool has_bases;
    uint64_t last_serial;

    pid_t proxy;           /* or 0 */
    uid_t proxy_uid;       /* or 0 */
    uint64_t proxy_digest; /* of what it was told */
    int authority;         /* a memfd in which proxies keep their CA, and which nothing here reads; or -1 */

    LIST_HEAD(, spare_pool) pools;
    LIST_HEAD(, base) bases;
    LIST_HEAD(, launch) requested; /* started and not yet released, newest first */
    /* The bounds follow from the limit on descriptors. */
    uint64_t requested_count, max_requested;
    uint64_t spare_count, max_spares;
    uint64_t cleanup_count; /* in use or in the queue */
    TAILQ_HEAD(, pending_cleanup) cleanup_queue;
    struct event *cleanup_timer;

    int events; /* the socket */
    struct event *events_writable;
    struct launch_queue unreported; /* each has an event for which the socket had no room */
};

/* Its end is the end of every sandbox that it forked, so each of those is a user, as its pool is. */
struct template
{
    struct spare_pool *pool;
    unsigned users;
    int control;          /* -1 once it has ended */
    struct error failure; /* why it ended */
    struct pending_cleanup *cleanup;
    struct event *control_event;
    bool is_serving; /* or was, when it ended */
    char python[32];
    double started_at;
    struct path_watch paths;
};

/* One template, started again if it dies or is stale, and the sandboxes that wait to be asked for. */
struct spare_pool {
    LIST_ENTRY(spare_pool) entry;
    struct machine *machine;
    int64_t id;
    struct tenant *tenant;         /* held, as it was when the pool was made */
    const struct profile *profile; /* one of that tenant's */
    uint32_t hash_seed;
    unsigned requested_count;

    struct template *template; /* that new sandboxes come from; or NULL */
    struct error failure;      /* why the last one ended */
    double retry_at;           /* until then, that failure answers every request */

    struct launch_queue spares;  /* oldest first; started ahead, or released and renewed */
    struct launch_queue waiting; /* asked for, and not yet begun */
    unsigned spare_count, starting_count;
    struct limits spare_limits; /* these two are the last request's */
    enum sandbox_use spare_use;
    bool spares_fail; /* so none is started until a sandbox has started well */
    struct event *refill_timer;
};

enum launch_state {
    LAUNCH_WAITING,  /* for its turn */
    LAUNCH_RENEWING, /* init has been asked for a new worker, and may exit instead */
    LAUNCH_STARTING, /* the template has been asked */
    LAUNCH_LIVE,     /* init has said that it and the worker exist */
    LAUNCH_ENDED
};

/* What a sandbox has that no spare has. */
struct launch_extras {
    struct string_list search_paths;
    bool is_discovery; /* otherwise those are a session's own read-only paths */
    bool fills_base;
    struct base *base; /* or NULL */
};

/* One sandbox, as the launcher sees it. */
struct launch {
    struct spare_pool *pool;
    enum launch_state state;
    TAILQ_ENTRY(launch) pool_entry, report_entry;
    LIST_ENTRY(launch) requested_entry;
    int64_t id; /* 0 for a spare */
    bool is_unreported;
    enum sandbox_use use;
    unsigned renewals_left;
    struct limits limits;
    struct launch_extras extras;
    bool is_on_disk;

    struct pending_cleanup *cleanup; /* allocated as it begins, so that freeing it cannot fail */
    struct template *template;
    int handed[SANDBOX_FD_COUNT]; /* until the supervisor has them */
    int init, worker;             /* pidfds */
    struct event *link_event, *worker_event;

    /* How it ended. */
    int status;
    bool out_of_memory, may_retry, has_error;
    struct error error;
};

/* What the launcher's process holds from start to end. */
struct launcher_state {
    struct event_base *loop;
    struct config *config;
    struct config other; /* the one that was last read, or that it replaced; or zeros */
    pid_t supervisor;
    int socket;
    struct machine *machine;            /* or NULL */
    char *partials[CONFIG_MAX_OUTPUTS]; /* where each output is being written; or NULL */
};

/* A reload may have put another in its place. */
static inline bool tenant_is(const struct tenant *tenant, const struct tenant *other)
{
    return strcmp(tenant->name, other->name) == 0;
}

/* launcher.c. Runs `job` on a thread that nobody joins. A failure is left in errno. */
MUST_CHECK bool launcher_in_background(void *(*job)(void *), void *argument);

/* requests.c */
/* Receives one request and answers it. False once the supervisor has gone, or takes no more replies. */
MUST_CHECK bool requests_answer_next(struct launcher_state *launcher);
/* Ends every sandbox, and removes what is half written. */
void requests_finish(struct launcher_state *launcher);

/* outputs.c. Each refuses a name that is not among the configuration's outputs. */
/* Returns a descriptor, or -1. */
MUST_CHECK int outputs_open(struct launcher_state *launcher, struct bytes name, struct error *error);
MUST_CHECK bool outputs_commit(struct launcher_state *launcher, struct bytes name, struct error *error);
MUST_CHECK bool outputs_remove(struct launcher_state *launcher, struct bytes name, struct error *error);
void outputs_discard_all(struct launcher_state *launcher);

/* search_paths.c. With `is_data`, a path is for a session's ro_bind, and the tenant's data roots apply. */
/*
 * Resolves a path on a thread, as a network mount can hang. The answer comes on `socket`, which the caller
 * closes even after a failure.
 */
MUST_CHECK bool search_paths_locate(const struct config *config, struct tenant *tenant, bool is_data,
                                    struct bytes named, struct control_fds *socket, struct error *error);
MUST_CHECK bool search_paths_check(const struct config *config, const struct tenant *tenant, bool is_data,
                                   const struct string_list *paths, struct error *error);

/* machine.c */
/* `*events` gets the supervisor's end of that socket, which the caller closes even after a failure. */
MUST_CHECK struct machine *machine_open(const struct launcher_state *launcher, enum tier tier, int *events,
                                        struct error *error);
/* Ends every sandbox, and waits until each process has ended and each cgroup is removed. NULL is allowed. */
void machine_close(struct machine *machine);
/* Fails if this machine cannot give some profile its folders. */
MUST_CHECK bool machine_prepare_profiles(struct machine *machine, const struct config *config,
                                         struct error *error);
/* Compiles the filter at the first call. */
MUST_CHECK bool machine_filter(struct machine *machine, bool is_tracking, struct bytes *program,
                               struct error *error);

/* cleanup.c */
/* Fails while too many processes are still ending. */
MUST_CHECK struct pending_cleanup *cleanup_create(struct machine *machine, struct error *error);
/* Takes `cleanup`, and frees what it holds once its processes have ended. */
void cleanup_schedule(struct machine *machine, struct pending_cleanup *cleanup);
void cleanup_on_timer(evutil_socket_t fd, short what, void *machine);
/* Waits until the queue is empty. */
void cleanup_drain(struct machine *machine);

/* volume.c */
/* Finds `disk_folder`, and fails with the remedy if this host cannot have workspaces there. */
MUST_CHECK bool volume_prepare_disks(struct machine *machine, struct error *error);
/* A mount of a new file system, attached nowhere; or -1. */
int volume_mount(const char *type, const char *source);
/* Another such mount of the same; or -1, as for -1. */
int volume_copy(int mount);
/* Starts the thread, which sends VOLUME or FAILED to init. The volume belongs to the launch's cleanup. */
MUST_CHECK bool volume_start(const struct launch *launch, struct error *error);
/* False while its thread runs. */
MUST_CHECK bool volume_try_free(struct volume *volume);
/* Closes a mount on a thread, since the last close frees every file. */
void volume_close(int mount);

/* base.c */
bool base_is_possible(const struct machine *machine);
/* Takes the launch's volume. The caller must then free the launch. */
MUST_CHECK bool base_keep(struct launch *launch, struct error *error);
/* Sends BASE to the init of a sandbox. */
MUST_CHECK bool base_send(const struct base *base, const struct pending_cleanup *sandbox,
                          struct error *error);
/* NULL is allowed. */
void base_release(struct base *base);
/* Ends the supervisor's use of it. */
void base_drop(struct base *base);

/* proxy.c */
/* Ends the last proxy and starts another. The caller closes `socket`, even after a failure. */
MUST_CHECK bool proxy_start(struct machine *machine, struct control_fds *socket, struct error *error);
void proxy_stop(struct machine *machine);
/* Whether a new one would be told something else. */
bool proxy_is_outdated(const struct machine *machine);

/* pool.c */
MUST_CHECK bool spare_pool_create(struct machine *machine, int64_t id, struct tenant *tenant,
                                  const struct profile *profile, uint32_t hash_seed, struct error *error);
/* After each of its sandboxes has been released. */
void spare_pool_free(struct spare_pool *pool);
/* Takes a spare that fits, or queues a new sandbox. Takes the search paths of `extras`. */
MUST_CHECK bool spare_pool_request(struct spare_pool *pool, int64_t id, enum sandbox_use use,
                                   const struct limits *limits, struct launch_extras *extras,
                                   struct error *error);
void spare_pool_release(struct spare_pool *pool, struct launch *launch);
/* Starts a template if there is none. Fails as the last one did, if that was a moment ago. */
MUST_CHECK bool spare_pool_ensure_template(struct spare_pool *pool, struct error *error);
/* The pool's template has ended. */
void spare_pool_lose_template(struct spare_pool *pool);
/* Soon: begins what waits, and refills the spares. */
void spare_pool_schedule_refill(struct spare_pool *pool);

/* template.c */
/* The program gets `fd` as CONTROL_FD, /dev/null, the default signals and no environment. */
MUST_CHECK bool program_start(const char *path, const char *const *arguments, int fd, pid_t *child,
                              struct error *error);
/* The caller is its first user. */
MUST_CHECK struct template *template_start(struct spare_pool *pool, struct error *error);
/* Ends and frees it if that was its last user. NULL is allowed. */
void template_release(struct template *template);
/* Reads what it has sent, so that a sandbox which it dropped can learn why. Its pool may release it. */
void template_read_messages(struct template *template);

/* launch.c */
/* Keeps one end of a new pair of sockets, or of a pipe for type 0, non-blocking. Adds the other to `theirs`.
 */
MUST_CHECK bool launch_add_stream(int socket_type, int *ours, struct control_fds *theirs,
                                  struct error *error);
/* A sandbox at the end of its pool's spares if `id` is 0, and otherwise of those that wait. */
MUST_CHECK struct launch *launch_create(struct spare_pool *pool, int64_t id, enum sandbox_use use,
                                        const struct limits *limits, struct error *error);
/* Asks the template for its processes. A spare that fails is freed. */
void launch_begin(struct launch *launch);
/* Gives a spare to the supervisor. */
void launch_assign(struct launch *launch, int64_t id);
void launch_signal(const struct launch *launch, int number);
/* Takes it back from the supervisor: as a spare if it can be renewed, and otherwise to free it. */
void launch_release(struct launch *launch);
/* Kills every process. The rest of the teardown goes on behind. NULL is allowed. */
void launch_free(struct launch *launch);
/* Sends the events of `unreported`, as far as there is room. */
void launch_on_events_writable(evutil_socket_t fd, short what, void *machine);

#endif
