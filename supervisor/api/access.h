/* Which tenant a client is. Every failure is ERROR_UNAUTHORIZED, and no message holds a token. */
#ifndef SUPERVISOR_API_ACCESS_H
#define SUPERVISOR_API_ACCESS_H

#include "supervisor/config/config.h"

/* What a client of msgpack-RPC has shown. It is kept, to be judged again after a reload. */
struct credential {
    uid_t uid;
    char token_hash[65]; /* empty if it gave no token */
};

MUST_CHECK const struct tenant *access_by_token(const struct config *config, struct bytes token,
                                                struct error *error);
/* For a client that brought no token. */
MUST_CHECK const struct tenant *access_anonymous(const struct config *config, struct error *error);
/* The tenant with that uid, or else as access_anonymous. Without tenants, only cellkeep's own user and root.
 */
MUST_CHECK const struct tenant *access_by_uid(const struct config *config, uid_t uid, struct error *error);
/* From the params of `hello`. */
struct credential access_read_hello(struct bytes params, uid_t uid);
/* By its token, or else by its uid. */
MUST_CHECK const struct tenant *
access_by_credential(const struct config *config, const struct credential *credential, struct error *error);

/* Whether `host`, with no port or brackets, is an IP address, and whether it is a loopback one. */
bool access_is_address(const char *host, bool *is_loopback);

#endif
