/* The environment variables of sessions. None comes from the host. */
#ifndef WORKER_ENVIRONMENT_H
#define WORKER_ENVIRONMENT_H

#include "policy/protocol/control.h"

/* Before Python starts. `cache` is a folder that preloads may write. */
MUST_CHECK bool environment_prepare(const struct control_setup *setup, const char *cache,
                                    struct error *error);
/* While Python runs: sets a variable in os.environ, unless the operator has chosen its value. */
MUST_CHECK bool environment_update(const struct control_setup *setup, const char *name, const char *value,
                                   struct error *error);

#endif
