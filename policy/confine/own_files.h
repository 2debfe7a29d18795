/*
 * The files in /etc, /proc and /sys that a session gets in place of the host's. They describe a machine of
 * the session's own size, because programs plan their memory and their threads from them. In the namespaces
 * tier they are mounted, and in the other tiers init hands them over when they are opened.
 */
#ifndef POLICY_CONFINE_OWN_FILES_H
#define POLICY_CONFINE_OWN_FILES_H

#include <sys/types.h>

#include "policy/common/error.h"

struct machine_facts {
    char processor[4 * KIB]; /* the lines of /proc/cpuinfo that say what kind it is */
    unsigned possible_cores; /* the host's: programs index tables by the core that they run on */
    /* The rest differ from session to session. */
    unsigned cores;
    uint64_t memory;
    uid_t uid;
    gid_t gid;
    const char *home;
};

/* With neither `text` nor `describe`, the file is the host's own. */
struct own_file {
    const char *path;
    const char *text;
    void (*describe)(struct buffer *out, const struct machine_facts *facts);
    bool is_per_session; /* it follows the limits, or is mounted in a session's own /proc */
};

/* The last has no path. */
extern const struct own_file own_files[];

/* Fills in the first two facts, and gives the rest as the namespaces tier has them. */
void own_files_learn_host(struct machine_facts *facts);
/* NULL if `path` is not exactly that of one. */
const struct own_file *own_file_named(const char *path);
bool own_file_is_hosts(const struct own_file *file);
/* A failure is left in errno. */
MUST_CHECK bool own_file_write(const struct own_file *file, const struct machine_facts *facts, int fd);

#endif
