#include "supervisor/api/access.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <sys/types.h>

#include <sha2.h>

#include "policy/protocol/wire.h"

/* Hashes are compared, so the time that a comparison takes tells nothing about a token. */
const struct tenant *access_by_credential(const struct config *config, const struct credential *credential,
                                          struct error *error)
{
    if (credential->token_hash[0] == '\0' || !config->has_tenants)
        return access_by_uid(config, credential->uid, error);
    for (size_t i = 0; i < config->tenant_count; i++)
        if (string_list_has(&config->tenants[i]->token_hashes, credential->token_hash))
            return config->tenants[i];
    error_set(error, ERROR_UNAUTHORIZED, "no tenant has this token");
    return NULL;
}

/* An empty token must not match the hash of one, which an operator gets from a variable that is not set. */
static void hash_token(struct credential *credential, struct bytes token)
{
    if (token.size > 0)
        SHA256Data(token.data, token.size, credential->token_hash);
    else
        snprintf(credential->token_hash, sizeof credential->token_hash, "none");
}

const struct tenant *access_by_token(const struct config *config, struct bytes token, struct error *error)
{
    struct credential credential = {.uid = (uid_t)-1};
    hash_token(&credential, token);
    return access_by_credential(config, &credential, error);
}

const struct tenant *access_anonymous(const struct config *config, struct error *error)
{
    for (size_t i = 0; i < config->tenant_count; i++)
        if (config->tenants[i]->is_anonymous || !config->has_tenants)
            return config->tenants[i];
    error_set(error, ERROR_UNAUTHORIZED, "this server needs a token");
    return NULL;
}

const struct tenant *access_by_uid(const struct config *config, uid_t uid, struct error *error)
{
    char number[24];
    snprintf(number, sizeof number, "%u", uid);
    for (size_t i = 0; i < config->tenant_count; i++)
        if (string_list_has(&config->tenants[i]->uids, number))
            return config->tenants[i];
    if (config->has_tenants || uid == geteuid() || uid == 0)
        return access_anonymous(config, error);
    error_set(error, ERROR_UNAUTHORIZED,
              "this server has no tenants, so it serves only the user who started it");
    return NULL;
}

struct credential access_read_hello(struct bytes params, uid_t uid)
{
    struct credential credential = {.uid = uid};
    struct bytes token = wire_get(params, "token");
    if (wire_is_given(token))
        hash_token(&credential, wire_text(token));
    return credential;
}

bool access_is_address(const char *host, bool *is_loopback)
{
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, host, &four) == 1)
        *is_loopback = ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
    else if (inet_pton(AF_INET6, host, &six) == 1)
        *is_loopback = IN6_IS_ADDR_LOOPBACK(&six);
    else
        return false;
    return true;
}
