/*
 * Privilege separation. The process that the operator started forks the launcher, which keeps the operator's
 * privileges. It then gives up its own, and only after that reads from a client, an input file or a worker.
 *
 *   supervisor     no capabilities; no_new_privs, seccomp and Landlock; has the sockets and the store
 *     launcher     answers the requests of protocol.h; ends all beneath it when the supervisor goes
 *       parent, template, init, worker     as worker/main.c describes
 *
 * The supervisor is the parent so that signals, the terminal, the exit status and the store's locks all
 * belong to the pid that was started.
 */
#ifndef SUPERVISOR_LAUNCHER_LAUNCHER_H
#define SUPERVISOR_LAUNCHER_LAUNCHER_H

#include "supervisor/launcher/confine.h"

struct separation {
    pid_t launcher; /* or 0 */
    int socket;     /* the caller's, for the requests of protocol.h; or -1 */
    int ended;      /* the caller's too: a pipe that becomes readable when the launcher ends; or -1 */
    struct supervisor_rights rights; /* as confine_supervisor leaves them */
};

/*
 * Forks the launcher and calls confine_supervisor. Call it before any thread starts, once the configuration
 * is complete. Even after a failure, close both descriptors and then call launcher_wait.
 */
MUST_CHECK bool launcher_separate(struct separation *separation, struct config *config, struct error *error);
/* Waits for the launcher to exit. False if it was killed or had failed. */
MUST_CHECK bool launcher_wait(const struct separation *separation, struct error *error);

#endif
