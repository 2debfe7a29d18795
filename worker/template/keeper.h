/* The template's parent, which runs no Python and so is always free to notice that the supervisor has gone.
 */
#ifndef WORKER_TEMPLATE_KEEPER_H
#define WORKER_TEMPLATE_KEEPER_H

#include "policy/control.h"

/* Returns true only in the template. The keeper stays inside, and exits when all beneath it have ended. */
MUST_CHECK bool keeper_fork_template(const struct control_setup *setup, struct error *error);

#endif
