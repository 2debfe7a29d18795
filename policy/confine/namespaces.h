/*
 * The namespaces of a template and of a session. A session's user namespace comes last, so it owns none of
 * the others: even a capability in it would give no power over the session's mounts or network.
 */
#ifndef POLICY_CONFINE_NAMESPACES_H
#define POLICY_CONFINE_NAMESPACES_H

#include <sys/types.h>

#include "policy/common/error.h"

/* Who a session is, as it sees itself. */
#define SESSION_ID 1000
#define SESSION_USER "sandbox"
#define SESSION_HOST "cellkeep"

/*
 * /proc/self/exe leads out of any root, to the mount that the program was started from. This starts it again,
 * with no arguments, from a read-only one. It returns only if it fails.
 */
void namespaces_restart_read_only(char *name, struct error *error);
/* The same mount, for a process that is about to become another program. */
MUST_CHECK bool namespaces_mount_read_only(const char *program, struct error *error);
/* Makes the caller's next child pid 1 of a namespace. One who is not `privileged` gets a user namespace
 * first. */
MUST_CHECK bool namespaces_prepare_template(bool privileged, struct error *error);
/* In that child: takes a copy of the host's mounts, and opens that namespace. */
MUST_CHECK bool namespaces_copy_host_mounts(int *copy, struct error *error);
/* Moves to a fresh copy of that namespace. */
MUST_CHECK bool namespaces_branch(int host_mounts, struct error *error);
/* In a session's init: new mount, network, IPC, UTS and cgroup namespaces, with loopback up. */
MUST_CHECK bool namespaces_enter_session(struct error *error);
/* A new user namespace, in which the caller's ids are SESSION_ID and no other is mapped. */
MUST_CHECK bool namespaces_enter_user(struct error *error);
/*
 * Makes a detached mount show the files of `owner` and `group` as those of `uid`, read-only. Not every file
 * system can. A failure is left in errno.
 */
MUST_CHECK bool namespaces_lend(int tree, uid_t owner, gid_t group, uid_t uid);

#endif
