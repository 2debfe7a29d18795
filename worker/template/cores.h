/* How many of the host's cores a session runs on, and which. */
#ifndef WORKER_TEMPLATE_CORES_H
#define WORKER_TEMPLATE_CORES_H

#include "policy/protocol/limits.h"

/*
 * Keeps this process to as many cores as its limit on processes can serve, and returns their number; or 0 on
 * failure. Successive values of `turn` get successive groups of cores.
 */
MUST_CHECK unsigned cores_take_share(const struct limits *limits, unsigned turn, struct error *error);

#endif
