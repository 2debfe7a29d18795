/* What a tenant has and may have. No two tenants share a template, and each has one for each profile and hash
 * seed in use. */
#ifndef SUPERVISOR_SESSION_TENANT_STATE_H
#define SUPERVISOR_SESSION_TENANT_STATE_H

#include "supervisor/session/service_state.h"

struct shared_pool {
    struct pool *pool;
    const struct profile *profile;
    uint32_t hash_seed;
    uint64_t users;
    LIST_ENTRY(shared_pool) link;
};

/* Numbers the tenant, and holds it. Its state starts as removed, and with a hash seed that is not the
 * store's. */
MUST_CHECK struct tenant_state *tenant_state_create(struct service *service, struct tenant *tenant,
                                                    struct error *error);
/* Of any that the service has ever had; or NULL. */
struct tenant_state *tenant_state_find(const struct service *service, struct bytes name);
/* Serves `tenant` from now on, which has the same name and takes the same number. */
void tenant_state_serve(struct tenant_state *owner, struct tenant *tenant);
/* Frees the templates of profiles that it no longer has, and all else of a removed one that is no longer in
 * use. */
void tenant_state_tidy(struct tenant_state *owner);
/* After its sessions and workers are gone, and the store's jobs. */
void tenant_state_free(struct tenant_state *owner);

/* Makes `*charged`, which is counted against the tenant and the service, equal to `now`. */
void tenant_state_charge(struct tenant_state *owner, enum holder holder, struct resources *charged,
                         struct resources now);

/* Unless it is open already. The first pool does this too. */
MUST_CHECK bool service_open_launcher(struct service *service, struct error *error);
/* To be given back with tenant_state_release_pool. One with the tenant's own seed stays as long as its
 * profile. */
MUST_CHECK struct shared_pool *tenant_state_use_pool(struct tenant_state *owner,
                                                     const struct profile *profile, uint32_t hash_seed,
                                                     struct error *error);
/* After its user's workers are freed. NULL is allowed. */
void tenant_state_release_pool(struct tenant_state *owner, struct shared_pool *shared);

/* A worker that belongs to no session, for the caller to free before its request ends. */
MUST_CHECK struct monitor *tenant_state_start_throwaway(struct tenant_state *owner,
                                                        const struct profile *profile,
                                                        const struct sandbox_spec *spec, struct error *error);

/* Applies a caller's map of limits to `limits`. Only the operator may go above the profile's. */
MUST_CHECK bool tenant_state_unpack_limits(const struct tenant_state *owner, const struct profile *profile,
                                           struct limits *limits, struct bytes map, struct error *error);
MUST_CHECK bool tenant_state_check_limits(const struct tenant_state *owner, const struct profile *profile,
                                          const struct limits *limits, struct error *error);

#endif
