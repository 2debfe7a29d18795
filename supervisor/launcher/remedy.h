/* Why this host cannot confine a session, and what an operator can do about it there. */
#ifndef SUPERVISOR_LAUNCHER_REMEDY_H
#define SUPERVISOR_LAUNCHER_REMEDY_H

#include "policy/protocol/tier.h"

/* Clauses that follow an error's message, with no full stop. */
struct remedy {
    char text[512];
};

/* For a tier that does not work here. These look at the host, which a confined supervisor cannot. */
struct remedy remedy_for_tier(enum tier tier);
const char *remedy_for_cgroups(void);
/* Adds the first to an ERROR_ISOLATION, and leaves any other error as it is. */
void remedy_append(enum tier tier, struct error *error);

#endif
