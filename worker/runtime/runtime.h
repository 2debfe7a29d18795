/* The interpreter's life, in the order that the template calls it. */
#ifndef WORKER_RUNTIME_RUNTIME_H
#define WORKER_RUNTIME_RUNTIME_H

#include "policy/channel.h"
#include "policy/string_list.h"

struct runtime_config {
    const char *venv; /* or NULL */
    struct string_list preloads;
    struct string_list rules;
    uint32_t hash_seed;
    bool warm; /* many workers will be forked: import now what each would import later */
};

/* Starts CPython under the environment as it stands, and imports the preloads. */
MUST_CHECK bool runtime_start(const struct runtime_config *config, struct error *error);
/* Adds the folders and files that this interpreter reads: its prefixes, the virtualenv and sys.path. */
MUST_CHECK bool runtime_paths(struct string_list *paths, struct error *error);
/* Such as "3.11.7". */
const char *runtime_version(void);

/*
 * In a confined worker, a descendant of the template in which no Python has run since the fork: runs the
 * after-fork hooks, renews what forks must not share, and enters the workspace. Descriptors 0 to 2 are in
 * place.
 */
MUST_CHECK bool runtime_after_fork(struct error *error);
/* For a worker that nobody waits for yet: takes now the page faults of a first run and save. Leaves no trace.
 */
void runtime_rehearse(struct channel *channel);
/* Answers requests until the supervisor closes the channel. READY has been sent. */
_Noreturn void runtime_serve(struct channel *channel);
/* Once it serves. The number is high, and the descriptors above it are free. */
int runtime_channel_fd(void);

#endif
