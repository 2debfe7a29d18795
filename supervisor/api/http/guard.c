#include "supervisor/api/http/guard.h"

#include <stdio.h>
#include <strings.h>

#include "supervisor/api/access.h"

/* A page can point a name of its own at this server, and is then of the same origin. It cannot do that with
 * an address. */
static bool is_own_host(const struct config *config, const char *host_header)
{
    char host[256];
    bool bracketed = host_header[0] == '[';
    snprintf(host, sizeof host, "%.*s", (int)strcspn(host_header + bracketed, bracketed ? "]" : ":"),
             host_header + bracketed);
    bool is_loopback;
    if (access_is_address(host, &is_loopback) && (is_loopback || config->has_tenants))
        return true;
    for (size_t i = 0; i < config->hosts.count; i++)
        if (strcasecmp(host, config->hosts.items[i]) == 0)
            return true;
    return strcasecmp(host, "localhost") == 0;
}

/*
 * A trainer knows its sandbox by a service's name, and takes a refusal for a wrong answer. A browser puts an
 * Origin on every POST, even to the page's own name, so this route is safe without the check of the name.
 */
static bool takes_any_host(const struct config *config, const struct route *route)
{
    return config->has_tenants && route->kind == ROUTE_RUN_CODE;
}

static bool check_not_forged(const struct config *config, const struct route *route,
                             const struct http_request *request, struct error *error)
{
    const char *host = request->headers[HEADER_HOST];
    const char *site = request->headers[HEADER_SEC_FETCH_SITE];
    if (request->headers[HEADER_ORIGIN] != NULL || (site != NULL && strcmp(site, "none") != 0))
        return error_set(
            error, ERROR_FORBIDDEN,
            "a request from a web page (it has an Origin or Sec-Fetch-Site) needs a tenant's token");
    if (!takes_any_host(config, route) && (host == NULL || !is_own_host(config, host)))
        return error_set(error, ERROR_FORBIDDEN,
                         "the Host header does not name this server; the operator can allow a name with "
                         "'host' under [server]");
    return true;
}

static bool find_bearer(const struct config *config, const char *authorization, const struct tenant **tenant,
                        struct error *error)
{
    static const char scheme[] = "Bearer ";
    if (strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return error_set(error, ERROR_UNAUTHORIZED, "send the token as 'Authorization: Bearer TOKEN'");
    const char *token = authorization + strlen(scheme);
    return (*tenant = access_by_token(config, bytes_of_string(token + strspn(token, " ")), error)) != NULL;
}

bool http_guard_admit(const struct config *config, const struct route *route,
                      const struct http_request *request, const struct tenant **tenant, struct error *error)
{
    const char *authorization = request->headers[HEADER_AUTHORIZATION];
    if (route_is_public(route))
        return config->has_tenants || check_not_forged(config, route, request, error);
    if (!config->has_tenants || authorization == NULL)
        return (*tenant = access_anonymous(config, error)) != NULL &&
               check_not_forged(config, route, request, error);
    return find_bearer(config, authorization, tenant, error);
}

const struct tenant *http_guard_bearer(const struct config *config, const struct http_request *request)
{
    const char *authorization = request->headers[HEADER_AUTHORIZATION];
    const struct tenant *tenant;
    struct error unused;
    return config->has_tenants && authorization != NULL &&
                   find_bearer(config, authorization, &tenant, &unused)
               ? tenant
               : NULL;
}

bool http_guard_check_type(const struct http_request *request, const char *wanted, struct error *error)
{
    const char *type = request->headers[HEADER_CONTENT_TYPE];
    bool fits = type != NULL && strcspn(type, "; \t") == strlen(wanted) &&
                strncasecmp(type, wanted, strlen(wanted)) == 0;
    return fits || strcmp(request->verb, "POST") != 0 || (type == NULL && request->body_size == 0) ||
           error_set(error, ERROR_BAD_MESSAGE, "the Content-Type must be %s", wanted);
}
