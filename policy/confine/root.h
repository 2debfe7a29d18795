/*
 * The file system of the namespaces tier. The template builds a read-only root and moves into it. Each
 * session starts from a copy of those mounts, and adds its own /proc, terminals and writable folders.
 */
#ifndef POLICY_CONFINE_ROOT_H
#define POLICY_CONFINE_ROOT_H

#include <sys/types.h>

#include "policy/confine/own_files.h"
#include "policy/confine/view.h"
#include "policy/protocol/control.h"

/* Holds `python`, for systems whose interpreter has no such name. */
#define ROOT_COMMANDS "/run/bin"
/* These are in /dev because nothing that an operator shows can cover them there. */
#define ROOT_MACHINE "/dev/.machine"       /* holds the own files that sessions do not share */
#define ROOT_EMPTY_FILE "/dev/.empty-file" /* these two cover what /proc says about the host */
#define ROOT_EMPTY_FOLDER "/dev/.empty"

#define ROOT_UPPER "/dev/.upper" /* see worker/folders.h */
#define ROOT_SHARED_MEMORY "/dev/shm"
/* That, /workspace, /tmp and /staged. */
#define ROOT_FIXED_FOLDERS 4

struct root {
    /* Where sessions write: ROOT_SHARED_MEMORY, and then the folders that are saved, in their order. */
    const char *folders[ROOT_FIXED_FOLDERS + CONTROL_MAX_WRITABLE];
    size_t folder_count;
    bool is_shareable; /* nothing in it is meant for one session alone */
    size_t carried;    /* entries that lead to host paths, in the folders that sessions write, such as /tmp */
};

/* Either keeps each mount's flags, and the mounts beneath. Only the top of a mount can be moved. */
enum root_carrying {
    ROOT_COPY,
    ROOT_MOVE
};

struct root_path {
    char text[64];
};

/* Where root_furnish puts a file that each session has for itself. */
struct root_path root_path_of(const struct own_file *own);

/*
 * Replaces the root of this mount namespace, which must be a throwaway copy of the host's. `uid` is the host
 * uid of the session that it is built for, or 0 if that is the caller's.
 */
MUST_CHECK bool root_build(struct root *root, const struct view *view, const char *python,
                           const struct machine_facts *facts, uid_t uid, struct error *error);
/* Shows again, in the folder now at `path`, an entry of the one that it covers. A failure is left in errno.
 */
MUST_CHECK bool root_carry_over(int covered, const char *name, const char *path, enum root_carrying how);
/*
 * In a session's own mount and pid namespaces, once its writable folders are mounted. It covers /dev/pts, and
 * makes "/" the session's, and still read-only, as it is without privilege.
 */
MUST_CHECK bool root_furnish(const struct control_spawn *spawn, const struct machine_facts *facts,
                             struct error *error);
/* Allows through Landlock just what the furnished root is for. */
MUST_CHECK bool root_grant(const struct root *root, int ruleset, struct error *error);

#endif
