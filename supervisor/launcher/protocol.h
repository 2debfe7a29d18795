/*
 * What the supervisor may ask of the launcher. The launcher takes the supervisor to be hostile, and checks
 * every field against its own copy of the configuration (requests.c). A message is a packet as in control.h.
 *
 * A call gets one reply on the same socket: DONE with the fields below, or REFUSED {code, message}.
 *
 *   call          fields              reply                     refused unless
 *   OPEN          tier                what confines sessions,   the tier is the configured one, and the
 *                                     and the socket of events  launcher is not open already
 *   CLOSE                             once all has ended
 *   CREATE_POOL   id, tenant, profile, seed, is_trial           the tenant exists, has that profile, and has
 *                                                               room for a pool
 *   LOCATE        tenant, path,       a socket, on which comes  the path leads to a place under one of the
 *                 is_data             a second reply: real      tenant's search roots, or data roots
 *   OPEN_FILE     name                a descriptor              the file is one of the command's outputs
 *   COMMIT_FILE   name                                          likewise, and it has been opened
 *   REMOVE_FILE   name                                          likewise
 *   STOP_CODE     id                                            that sandbox was started and not released
 *   KEEP_BASE     id                  and it is released        that sandbox is alive and fills a base, and
 *                                                               the tenant has room for one
 *   START_PROXY                       the socket of a new one,  a profile allows a host
 *                                     in place of the last
 *   READ_CONFIG                       a file (transfer.h)       the operator named a file, and it is valid
 *   SWAP_CONFIG                       is_proxy_outdated         one has been read
 *
 * READ_CONFIG puts nothing in force, but a pool with `is_trial` is made by what it read. SWAP_CONFIG
 * exchanges that with the configuration in force, so a second one undoes the first. A pool keeps the profile
 * that it has.
 *
 * The other requests get no reply, so that the supervisor's loop need not wait.
 *
 *   START         id, pool, use, limits, search_paths           the limits are within the profile's, and
 *                 and perhaps is_data, fills_base or base       each path is under such a root, and the
 *                                                               base is kept, and is the pool's tenant's
 *   INTERRUPT     id                                            that sandbox was started and not released
 *   RELEASE       id                                            likewise
 *   FREE_POOL     id                                            each of its sandboxes has been released
 *   DROP_BASE     id, which was its sandbox's                   that base is kept
 *
 * What comes of those is told on the socket of events. The launcher never waits for the supervisor to read.
 *
 *   STARTED       id, python, template, pid, held: with a descriptor for each bit of `held`, by enum
 *                 sandbox_fd
 *   ENDED         id, status, out_of_memory, may_retry, and error if the launcher knows of a cause
 *   REFUSED       id, code, message
 *
 * An id is a number that the supervisor chose. No request names a process, a uid, a cgroup or a program.
 * No request may carry a descriptor: init gives a session the
 * ownership of its pipes, and would do the same to any file that was passed for one.
 */
#ifndef SUPERVISOR_LAUNCHER_PROTOCOL_H
#define SUPERVISOR_LAUNCHER_PROTOCOL_H

#include "policy/protocol/control.h"

enum launcher_message {
    LAUNCHER_OPEN = 1,
    LAUNCHER_CLOSE,
    LAUNCHER_CREATE_POOL,
    LAUNCHER_LOCATE,
    LAUNCHER_OPEN_FILE,
    LAUNCHER_COMMIT_FILE,
    LAUNCHER_REMOVE_FILE,
    LAUNCHER_START,
    LAUNCHER_INTERRUPT,
    LAUNCHER_RELEASE,
    LAUNCHER_FREE_POOL,
    LAUNCHER_STOP_CODE,
    LAUNCHER_KEEP_BASE,
    LAUNCHER_DROP_BASE,
    LAUNCHER_START_PROXY,
    LAUNCHER_READ_CONFIG,
    LAUNCHER_SWAP_CONFIG,

    LAUNCHER_DONE = 64,
    LAUNCHER_REFUSED,
    LAUNCHER_STARTED,
    LAUNCHER_ENDED
};

/* No reply or event is larger. */
#define LAUNCHER_MAX_ANSWER (8 * KIB)
#define LAUNCHER_MAX_SEARCH_PATHS 64
#define LAUNCHER_MAX_BASES 64 /* for each tenant */

/*
 * What the supervisor is given for a sandbox, so that a run needs no word with the launcher. With them a
 * hostile supervisor can talk to the worker, stop the sandbox or leave it running, and read its accounts.
 * None is a folder or a pidfd, and none can change a limit or move a process to another cgroup.
 */
enum sandbox_fd {
    SANDBOX_FD_CHANNEL,
    SANDBOX_FD_STDOUT,
    SANDBOX_FD_STDERR,
    SANDBOX_FD_WATCHDOG, /* to init, which has no privilege by then; absent with both a freezer and a cap */
    SANDBOX_FD_FREEZE,   /* the only file of the cgroup that is open for writing */
    SANDBOX_FD_EVENTS,
    SANDBOX_FD_CPU,
    SANDBOX_FD_MEMORY,
    SANDBOX_FD_PEAK, /* for a workspace on disk, whose cache that would count, memory.stat instead */
    SANDBOX_FD_KILLS,
    SANDBOX_FD_COUNT
};

/* The watchdog's socket never comes with all six files of a cgroup. */
#define LAUNCHER_MAX_SANDBOX_FDS (SANDBOX_FD_COUNT - 1)

#endif
