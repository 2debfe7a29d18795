/* Landlock: which paths a process may use, whatever their modes say, and whom it may signal. */
#ifndef POLICY_CONFINE_LANDLOCK_H
#define POLICY_CONFINE_LANDLOCK_H

#include "policy/common/error.h"

/* The ABI versions that cellkeep's tiers turn on. */
enum {
    LANDLOCK_ABI_REPARENTING = 2, /* before it, no file could be moved to another folder */
    LANDLOCK_ABI_TRUNCATION = 3,
    LANDLOCK_ABI_SCOPES = 6, /* signals and abstract sockets */
    LANDLOCK_ABI_UNIX_PATHS = 9
};

enum landlock_grant {
    LANDLOCK_MOVE,        /* move files between folders: all that landlock_deny_signals needs granted */
    LANDLOCK_LIST,        /* see the names in folders */
    LANDLOCK_READ,        /* and read and execute files */
    LANDLOCK_DEVICE,      /* read, write and control what is there */
    LANDLOCK_PLAIN_FILES, /* list; make, read, write and remove regular files */
    LANDLOCK_WRITE        /* everything but making devices */
};

/* The highest version that this kernel really accepts; or 0 if it has none that cellkeep can use. */
int landlock_abi(void);

/* Each returns a ruleset's descriptor, or -1. The first denies all that the kernel can, until granted. */
MUST_CHECK int landlock_deny_all(struct error *error);
MUST_CHECK int landlock_deny_files(struct error *error); /* leaves sockets and signals alone */
MUST_CHECK int landlock_deny_signals(struct error *error);
/* Grants access to `path`, a file or a folder with no link on the way, and to all beneath it. */
MUST_CHECK bool landlock_grant(int ruleset, const char *path, enum landlock_grant grant, struct error *error);
/* Binds this thread and its descendants for good. It must have set no_new_privs. */
MUST_CHECK bool landlock_enforce(int ruleset, struct error *error);

#endif
