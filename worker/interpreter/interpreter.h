/* The interpreter's life, in the order that the template calls it. */
#ifndef WORKER_INTERPRETER_INTERPRETER_H
#define WORKER_INTERPRETER_INTERPRETER_H

#include "policy/common/string_list.h"
#include "policy/protocol/channel.h"
#include "policy/protocol/control.h"

struct interpreter_config {
    const struct control_setup *setup;
    /* Called after each preload, and before the first with "" for what has run until then. */
    void (*after_import)(void *context, const char *module);
    void *context;
};

/* Starts CPython under the environment as it stands, and imports the preloads. */
MUST_CHECK bool interpreter_start(const struct interpreter_config *config, struct error *error);
/* Adds the folders and files that this interpreter reads: its prefixes, the virtualenv and sys.path. */
MUST_CHECK bool interpreter_paths(struct string_list *paths, struct error *error);
/* Adds the real paths of folders that an import must list, though it reads only what is among those paths. */
MUST_CHECK bool interpreter_listed_folders(struct string_list *paths, struct error *error);
/* Adds the folders that packages are installed into, whether or not they exist. */
MUST_CHECK bool interpreter_package_folders(struct string_list *paths, struct error *error);
/* Such as "3.11.7". */
const char *interpreter_version(void);

/* What init hands to a worker. */
struct interpreter_worker {
    const struct control_setup *setup;
    const char *folder; /* holds all that the session may write; NULL in the namespaces tier */
    int channel;
    int tracking; /* as for interpreter_after_fork */
    bool is_spare;
};

/* The life of a confined worker: the three steps below. Its first frame is READY, or else a REFUSAL. */
_Noreturn void interpreter_run(const struct interpreter_worker *worker);
/* Sends the REFUSAL that says why a worker could not start, and ends it. */
_Noreturn void interpreter_refuse(int channel, const struct error *error);

/*
 * In a confined worker, a descendant of the template in which no Python has run since the fork: runs the
 * after-fork hooks, renews what forks must not share, and enters the workspace. Descriptors 0 to 2 are in
 * place. `tracking` is the socket on which init tells of writes to memory, or -1.
 */
MUST_CHECK bool interpreter_after_fork(const struct channel *channel, int tracking, struct error *error);
/* For a worker that nobody waits for yet: takes now the page faults of a first run and save. Leaves no trace.
 */
void interpreter_prefault(void);
/* Answers requests until the supervisor closes the channel. READY has been sent. */
_Noreturn void interpreter_serve(struct channel *channel);

#endif
