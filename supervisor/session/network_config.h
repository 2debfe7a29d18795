/* The operator's settings for the network: judging them, and saying them to the proxy and to a worker. */
#ifndef SUPERVISOR_SESSION_NETWORK_CONFIG_H
#define SUPERVISOR_SESSION_NETWORK_CONFIG_H

#include "supervisor/config/config.h"

/* A session's allow_hosts. All zeros leaves it the profile's list. */
struct narrowing {
    bool is_given;
    char patterns[2 * KIB]; /* each is followed by a space */
};

/* Reports a mistake with its line. It then wipes each upstream_proxy, which only the launcher needs. */
MUST_CHECK bool network_config_check(struct config *config, struct error *error);

/* Appends the patterns that a profile allows, with commas between them. */
void network_config_describe(struct buffer *out, const struct profile *profile);
/* Adds what ATTACH says of the tenant and its profile. */
void network_config_add_rules(struct wire_map *attach, const struct tenant *tenant,
                              const struct profile *profile);
/* Appends a NETWORK frame's payload. */
void network_config_pack_for_worker(struct buffer *out, const struct tenant *tenant,
                                    const struct profile *profile, bool has_certificates);

/* Reads an array of patterns, or nothing. Unless `within` is NULL, that profile must allow each. */
MUST_CHECK bool narrowing_unpack(struct narrowing *narrowing, struct bytes array,
                                 const struct profile *within, struct error *error);
/* Adds the array, if it is given. */
void narrowing_add(struct wire_map *map, const char *key, const struct narrowing *narrowing);

#endif
