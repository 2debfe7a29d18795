/* The sessions' system-call filters, which are allowlists that the launcher compiles. */
#ifndef POLICY_CONFINE_FILTER_H
#define POLICY_CONFINE_FILTER_H

#include "policy/common/error.h"

/* What else confines the session. A call that is safe only under one of these is refused without it. */
enum filter_context {
    FILTER_NAMESPACES = 1 << 0,        /* pids, mounts, IPC objects and the network are its own */
    FILTER_OWN_UID = 1 << 1,           /* it owns no file of the host's on a writable mount */
    FILTER_FREEZER = 1 << 2,           /* it is paused by a cgroup, which no signal undoes */
    FILTER_UNWATCHED = 1 << 3,         /* namespaces and cgroups enforce every limit, with no watchdog */
    FILTER_UNIX_SCOPED = 1 << 4,       /* it can reach no named Unix socket but its own */
    FILTER_TRUNCATION_JUDGED = 1 << 5, /* it can shorten only the files that it can write */
    FILTER_BROKER = 1 << 6,            /* it has no namespaces, and its init answers some calls */
    FILTER_REMOTE_STORE = 1 << 7,      /* for the supervisor: it connects to a database server */
    FILTER_TRACKING = 1 << 8, /* its init tracks writes, and its worker calls filter_refuse_tracking */
    FILTER_NOTIFIES = 1 << 9, /* a call that no rule names is not refused, but waits for init to hear of it */
};

/* Appends a BPF program for `architecture`, an SCMP_ARCH_ value. `context` is a set of the flags above. */
MUST_CHECK bool filter_compile(unsigned context, uint32_t architecture, struct buffer *program,
                               struct error *error);
/* False under an outer filter that has the only listener that the kernel allows, and before Linux 5.19. */
bool filter_can_broker(void);
/* Binds this thread and its descendants for good. It must have set no_new_privs. If `listener` is given, it
 * gets the descriptor on which brokered calls wait. */
MUST_CHECK bool filter_install(struct bytes program, int *listener, struct error *error);
/* Appends the filter that tells init when a sandbox may no longer be as new. It goes under the sessions' own.
 */
MUST_CHECK bool filter_compile_reuse(struct buffer *program, struct error *error);
/* Installs that. Returns the descriptor on which calls wait, or -1, as when an outer filter has a listener.
 */
int filter_install_notifying(struct bytes program);
/* Takes back all that FILTER_TRACKING allows. */
MUST_CHECK bool filter_refuse_tracking(struct error *error);

#endif
