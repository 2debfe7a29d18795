/*
 * What cellkeep's trusted processes say to each other. No tenant holds these sockets. A message is one
 * packet: its kind (one byte), a msgpack map and perhaps descriptors.
 *
 *   launcher to template     SETUP, FILTER, then any number of SPAWN
 *   template to launcher     SERVING or FAILED
 *   launcher to init         BASE, if it starts from one; then VOLUME or FAILED, if it is on disk or fills
 * one init to launcher         FAILED; or STARTED, perhaps SPENT, then ENDED or FAILED launcher to init
 * RENEW, if the sandbox is reusable; init then says STARTED again, or exits supervisor to init       STOP,
 * CONTINUE, on the socket of the session's watchdog if it has one init to supervisor       USAGE, on the same
 * socket
 *
 * When the launcher's end closes, whoever is at the other end kills all that it started. The supervisor's
 * requests to the launcher are packets of the same form, with kinds of their own (launcher/protocol.h).
 */
#ifndef POLICY_PROTOCOL_CONTROL_H
#define POLICY_PROTOCOL_CONTROL_H

#include <sys/types.h>

#include "policy/common/string_list.h"
#include "policy/protocol/limits.h"
#include "policy/protocol/tier.h"

/* Where cellkeep-worker finds its socket when it starts. */
#define CONTROL_FD 3
/* Its only argument, given if a session could otherwise change the program's own file. */
#define CONTROL_RESTART_READ_ONLY "--restart-read-only"

enum control_kind {
    CONTROL_SETUP = 1, /* struct control_setup */
    CONTROL_FILTER,    /* {program, is_tracking} */
    CONTROL_SPAWN,     /* struct control_spawn, with the descriptors of enum spawn_fd */
    CONTROL_SERVING, /* {python, shown, packages}: the paths that sessions see, and the folders of packages */
    CONTROL_FAILED,  /* {code, message} */
    CONTROL_STARTED, /* {}, with pidfds of init and of the worker */
    CONTROL_ENDED,   /* {status, out_of_memory}, the first as from waitpid */
    CONTROL_USAGE,   /* {cpu, memory, stops}: all CPU time but the worker's own; how many STOPs are done */
    CONTROL_STOP,
    CONTROL_CONTINUE,
    CONTROL_SPENT, /* {}: the sandbox may no longer be as new */
    CONTROL_RENEW, /* {}, with the streams of enum spawn_fd, for a new worker in place of the last */
    CONTROL_BASE,  /* {}, with a read-only mount of it, and a pidfd of the init of the sandbox that filled it
                    */
    CONTROL_VOLUME /* {}, with a mount of an empty file system */
};

/* When the watchdog ends a session, this is in the bits of ENDED's status that would hold an exit code. */
enum watchdog_verdict {
    WATCHDOG_WITHIN_LIMITS,
    WATCHDOG_OVER_MEMORY,
    WATCHDOG_OVER_PROCESSES,
    WATCHDOG_OVER_DISK
};

enum spawn_fd {
    SPAWN_CHANNEL,
    SPAWN_STDOUT,
    SPAWN_STDERR,
    SPAWN_LINK, /* init's socket */
    /* The folder of a v2 cgroup, if any; the `tasks` file of each v1 cgroup; the watchdog's socket, if any.
     */
    SPAWN_CGROUPS
};

#define CONTROL_MAX_FDS 10
#define CONTROL_MAX_WRITABLE 8
#define CONTROL_MAX_SIZE (128 * KIB)

struct control_fds {
    int items[CONTROL_MAX_FDS];
    size_t count;
};

struct control_message {
    unsigned kind;
    struct bytes packed; /* checked */
    msgpack_unpacked body;
    struct control_fds fds; /* none, if this process had no room for all of them */
    struct buffer packet;
};

enum control_progress {
    CONTROL_RECEIVED,
    CONTROL_NOTHING_YET, /* only on a non-blocking socket */
    CONTROL_CLOSED       /* or broken */
};

#define AUTO_CONTROL_FDS __attribute__((cleanup(control_fds_close)))
#define AUTO_CONTROL_MESSAGE __attribute__((cleanup(control_message_free)))

/* `body` and `fds` may be NULL. The caller keeps its descriptors. */
MUST_CHECK bool control_send(int socket, unsigned kind, const struct buffer *body,
                             const struct control_fds *fds, struct error *error);
/* Sends FAILED, if anyone is left to hear it. */
void control_send_failure(int socket, const struct error *failure);
/* `message` must be all zeros. */
MUST_CHECK enum control_progress control_receive(int socket, struct control_message *message);
/* As control_receive, into `room`. It allocates nothing, and so leaves `body` nil. */
MUST_CHECK enum control_progress control_read(int socket, uint8_t *room, size_t size,
                                              struct control_message *message);
void control_fds_close(struct control_fds *fds);
void control_message_free(struct control_message *message);

struct control_setup {
    enum tier tier;
    char *venv;      /* or NULL */
    char *store;     /* a real path that no session may see; or NULL */
    char *temporary; /* a real path, for the folders of sessions that have no mount namespace */
    struct string_list preloads, rules, ro_binds, writable, environment;
    uint32_t hash_seed;
    unsigned cores;   /* the most that a session with the profile's limits has */
    int landlock_abi; /* that the filter was compiled for */
    bool warm;        /* many workers will be forked: import now what each would import later */
    bool has_uids;    /* each session gets a host uid of its own */
};

void control_setup_pack(struct buffer *out, const struct control_setup *setup);
/* What it allocates lasts as long as the template. */
MUST_CHECK bool control_setup_unpack(struct control_setup *setup, msgpack_object body, struct error *error);

/* A sandbox that is released as new may serve the same use again, with a fresh worker (template/reuse.h). */
enum sandbox_use {
    USE_ONCE,
    USE_CHECKER,
    USE_CANDIDATE,
    USE_GRADED_SCRIPT,
    USE_RUN_CODE,
    USE_COUNT
};

struct control_spawn {
    enum sandbox_use use;
    uid_t uid; /* its host uid and gid, with the next one for its init; 0 to keep the launcher's */
    struct limits limits;
    bool has_unified_cgroup;
    bool has_watchdog;
    bool has_broker;
    bool needs_rlimits; /* no cgroup caps memory and processes */
    bool is_spare;      /* it is for a session, and nobody waits for it yet, so it has time to prefault */
    bool is_on_disk, fills_base, has_base;
    bool is_discovery;
    struct string_list search_paths; /* of a discovery worker, or a session's own read-only paths */
    struct bytes reuse_filter;       /* for any use but the first; it lies in the message */
};

void control_spawn_pack(struct buffer *out, const struct control_spawn *spawn);
/* The caller frees `search_paths`, even after a failure. */
MUST_CHECK bool control_spawn_unpack(struct control_spawn *spawn, msgpack_object body, struct error *error);

#endif
