#include "supervisor/session/network_config.h"

#include <stdio.h>

#define SPELL(number) #number
#define URL_WITH_PORT(port) "http://127.0.0.1:" SPELL(port)

static const char *const proxy_variables[] = {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"};
static const char *const certificate_variables[] = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
                                                    "GIT_SSL_CAINFO"};
static const char *const loopback_names[] = {"localhost", "127.0.0.1", "::1"};
/* The rest of those that a session is given, here or by its worker. */
static const char *const other_variables[] = {"no_proxy",
                                              "NO_PROXY",
                                              "PIP_INDEX_URL",
                                              "PIP_TRUSTED_HOST",
                                              "UV_DEFAULT_INDEX",
                                              "PATH",
                                              "HOME",
                                              "TMPDIR",
                                              "USER",
                                              "LANG",
                                              "VIRTUAL_ENV",
                                              "PYTHONPATH",
                                              "PYTHONHASHSEED",
                                              "XDG_CACHE_HOME",
                                              "MPLCONFIGDIR",
                                              "MPLBACKEND",
                                              "OMP_NUM_THREADS",
                                              "OPENBLAS_NUM_THREADS",
                                              "MKL_NUM_THREADS",
                                              "NUMEXPR_NUM_THREADS",
                                              "JE_ARROW_MALLOC_CONF"};

static bool starts_with(struct bytes text, const char *prefix)
{
    return bytes_is(bytes_head(text, strlen(prefix)), prefix);
}

static bool parse_index(struct host *host, struct bytes url, struct error *error)
{
    bool is_secure = starts_with(url, "https://");
    if (!is_secure && !starts_with(url, "http://"))
        return error_set(error, ERROR_BAD_INPUT, "an index is an http:// or https:// URL");
    bytes_skip(&url, strlen("http://") + is_secure);
    const uint8_t *slash = memchr(url.data, '/', url.size);
    struct bytes authority = slash != NULL ? bytes_head(url, (size_t)(slash - url.data)) : url;
    if (memchr(authority.data, '@', authority.size) != NULL)
        return error_set(
            error, ERROR_BAD_INPUT,
            "sessions can read the index's URL, so it cannot hold a user or password; use a [secret]");
    return host_parse(host, authority, error);
}

/* Those of allow_host, and then the index's. False past the last. */
static bool allowed_at(const struct profile *profile, size_t place, struct host *pattern)
{
    const struct string_list *listed = &profile->network[NETWORK_ALLOW].texts;
    const char *index = config_last(&profile->network[NETWORK_INDEX].texts);
    struct error unused;
    if (place < listed->count)
        return host_parse_pattern(pattern, bytes_of_string(listed->items[place]), &unused);
    return place == listed->count && index != NULL && parse_index(pattern, bytes_of_string(index), &unused);
}

static bool covers(const struct profile *profile, const struct host *narrower)
{
    struct host pattern;
    for (size_t i = 0; allowed_at(profile, i, &pattern); i++)
        if (host_covers(&pattern, narrower))
            return true;
    return false;
}

static bool is_set_by_operator(const struct profile *profile, const char *name)
{
    for (size_t i = 0; i < profile->environment.count; i++)
        if (bytes_is(bytes_of(profile->environment.items[i], strcspn(profile->environment.items[i], "=")),
                     name))
            return true;
    return false;
}

typedef bool value_check(struct bytes text, struct error *error);

static bool check_pattern(struct bytes text, struct error *error)
{
    return host_parse_pattern(&(struct host){0}, text, error);
}

static bool check_index(struct bytes text, struct error *error)
{
    if (memchr(text.data, ' ', text.size) != NULL)
        return error_set(error, ERROR_BAD_INPUT,
                         "an index is one URL, with no space; a comment after it starts with ' ;'");
    return parse_index(&(struct host){0}, text, error);
}

static bool check_upstream(struct bytes text, struct error *error)
{
    return proxy_parse_upstream(&(struct host){0}, &(struct bytes){0}, text, error);
}

static bool check_secret_host(struct bytes text, struct error *error)
{
    return proxy_parse_secret_host(&(struct host){0}, text, error);
}

static bool is_among(struct bytes name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (bytes_is(name, names[i]))
            return true;
    return false;
}

static bool check_secret_name(struct bytes name, struct error *error)
{
    if (is_among(name, proxy_variables, COUNT_OF(proxy_variables)) ||
        is_among(name, certificate_variables, COUNT_OF(certificate_variables)) ||
        is_among(name, other_variables, COUNT_OF(other_variables)))
        return error_set(error, ERROR_BAD_INPUT,
                         "the sandbox sets the variable %.*s, so a secret needs another name",
                         BYTES_FORMAT(name));
    return proxy_check_secret_name(name, error);
}

static bool check_secret_path(struct bytes text, struct error *error)
{
    if (memchr(text.data, '*', text.size) != NULL)
        return error_set(error, ERROR_BAD_INPUT,
                         "a path has no '*', since it covers all that is beneath it: write /v1 for /v1/*");
    return proxy_check_path(text, error);
}

/* No message quotes a value, which may hold a password. */
static bool check_keys(const struct config_values *keys, value_check *const *checks, size_t count,
                       struct error *error)
{
    for (size_t key = 0; key < count; key++)
        for (size_t i = 0; checks[key] != NULL && i < keys[key].texts.count; i++)
            if (!checks[key](bytes_of_string(keys[key].texts.items[i]), error))
                return error_prefix(error, "%s", keys[key].origins.items[i]);
    return true;
}

static bool check_profile(const struct profile *profile, enum tier tier, struct error *error)
{
    static value_check *const checks[NETWORK_KEY_COUNT] = {[NETWORK_ALLOW] = check_pattern,
                                                           [NETWORK_DENY] = check_pattern,
                                                           [NETWORK_INDEX] = check_index,
                                                           [NETWORK_UPSTREAM] = check_upstream};
    if (!check_keys(profile->network, checks, COUNT_OF(checks), error))
        return false;
    const char *origin = config_last(&profile->network[NETWORK_ALLOW].origins);
    return !profile_has_network(profile) || tier == TIER_NAMESPACES ||
           error_set(error, ERROR_USAGE,
                     "%s: allowing a host needs the namespaces tier, since the %s tier has no network "
                     "namespace to enforce the list",
                     origin != NULL ? origin : config_last(&profile->network[NETWORK_INDEX].origins),
                     tier_name(tier));
}

static bool check_secret(const struct config_values *keys, struct error *error)
{
    static value_check *const checks[SECRET_KEY_COUNT] = {[SECRET_NAME] = check_secret_name,
                                                          [SECRET_HOST] = check_secret_host,
                                                          [SECRET_PATH] = check_secret_path};
    const char *file = config_last(&keys[SECRET_FILE].texts);
    if (file == NULL || keys[SECRET_HOST].texts.count == 0)
        return error_set(error, ERROR_BAD_INPUT, "%s: the secret has no '%s'",
                         config_last(&keys[SECRET_NAME].origins), file == NULL ? "file" : "host");
    return check_keys(keys, checks, COUNT_OF(checks), error);
}

static bool check_grant(const struct config *config, const struct tenant *tenant, size_t place,
                        struct error *error)
{
    const char *name = tenant->secrets.texts.items[place], *origin = tenant->secrets.origins.items[place];
    size_t i = 0;
    while (i < config->secret_count &&
           strcmp(config_last(&config->secrets[i].keys[SECRET_NAME].texts), name) != 0)
        i++;
    if (i == config->secret_count)
        return error_set(error, ERROR_BAD_INPUT, "%s: there is no [secret %s]", origin, name);
    const char *text = config_last(&config->secrets[i].keys[SECRET_HOST].texts);
    struct host host;
    bool is_of_use = !proxy_parse_secret_host(&host, bytes_of_string(text), error);
    for (size_t j = 0; j < tenant->profile_count; j++) {
        if (is_set_by_operator(tenant->profiles[j], name))
            return error_set(error, ERROR_BAD_INPUT, "%s: the profile's 'env' sets %s too", origin, name);
        is_of_use = is_of_use || covers(tenant->profiles[j], &host);
    }
    if (!is_of_use)
        fprintf(stderr, "cellkeep: warning: %s: %s is of no use, since the profile does not allow %s\n",
                origin, name, text);
    return true;
}

static void warn_if_unused(const struct config *config, const struct config_values *secret)
{
    const char *name = config_last(&secret->texts);
    for (size_t i = 0; i < config->tenant_count; i++) {
        const struct string_list *granted = &config->tenants[i]->secrets.texts;
        if (is_among(bytes_of_string(name), (const char *const *)granted->items, granted->count))
            return;
    }
    fprintf(stderr, "cellkeep: warning: %s: %s is of no use, since no [tenant] has 'secret = %s'\n",
            config_last(&secret->origins), name, name);
}

bool network_config_check(struct config *config, struct error *error)
{
    for (size_t i = 0; i < config->profile_count; i++) {
        struct profile *profile = config->profiles[i];
        if (!check_profile(profile, config->tier, error))
            return false;
        char *upstream = config_last(&profile->network[NETWORK_UPSTREAM].texts);
        if (upstream != NULL)
            explicit_bzero(upstream, strlen(upstream));
        string_list_free(&profile->network[NETWORK_UPSTREAM].texts);
    }
    for (size_t i = 0; i < config->secret_count; i++)
        if (!check_secret(config->secrets[i].keys, error))
            return false;
    for (size_t i = 0; i < config->tenant_count; i++)
        for (size_t place = 0; place < config->tenants[i]->secrets.texts.count; place++)
            if (!check_grant(config, config->tenants[i], place, error))
                return false;
    for (size_t i = 0; i < config->secret_count; i++)
        warn_if_unused(config, &config->secrets[i].keys[SECRET_NAME]);
    return true;
}

void network_config_describe(struct buffer *out, const struct profile *profile)
{
    struct host pattern;
    for (size_t i = 0; allowed_at(profile, i, &pattern); i++)
        buffer_printf(out, "%s%s", i > 0 ? ", " : "", host_format(&pattern, 0).text);
}

static void put_texts(struct buffer *out, const struct string_list *texts)
{
    wire_put_array(out, texts->count);
    for (size_t i = 0; i < texts->count; i++)
        wire_put_string(out, texts->items[i]);
}

void network_config_add_rules(struct wire_map *attach, const struct tenant *tenant,
                              const struct profile *profile)
{
    wire_add_string(attach, "tenant", tenant->name);
    wire_add_string(attach, "route", profile_route(profile));
    wire_put_array(wire_add_key(attach, "allow"), profile->network[NETWORK_ALLOW].texts.count +
                                                      (profile->network[NETWORK_INDEX].texts.count > 0));
    struct host pattern;
    for (size_t i = 0; allowed_at(profile, i, &pattern); i++)
        wire_put_string(attach->out, host_format(&pattern, 0).text);
    put_texts(wire_add_key(attach, "deny"), &profile->network[NETWORK_DENY].texts);
    put_texts(wire_add_key(attach, "secrets"), &tenant->secrets.texts);
    proxy_limits_pack(wire_add_key(attach, "limits"), &profile->network_limits);
}

/* As the worker's environment holds them: in bytes. */
struct variables {
    const struct profile *profile;
    struct buffer pairs;
    size_t count;
};

static void add_variable(struct variables *variables, const char *name, const char *value)
{
    variables->pairs.failed |= value == NULL;
    if (value == NULL || is_set_by_operator(variables->profile, name))
        return;
    wire_put_bin(&variables->pairs, bytes_of_string(name));
    wire_put_bin(&variables->pairs, bytes_of_string(value));
    variables->count++;
}

static void put_variables(struct buffer *out, struct variables *variables)
{
    wire_put_map(out, variables->count);
    buffer_append_bytes(out, buffer_bytes(&variables->pairs));
    out->failed |= variables->pairs.failed;
    buffer_free(&variables->pairs);
}

static bool lists_name(const struct profile *profile, const char *name)
{
    struct host pattern;
    for (size_t i = 0; allowed_at(profile, i, &pattern); i++)
        if (!pattern.is_wildcard && strcmp(pattern.name, name) == 0)
            return true;
    return false;
}

/* A name for loopback means the session's own, unless the operator has allowed the host's by that name. */
static void add_exceptions(struct variables *variables)
{
    AUTO_BUFFER struct buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(loopback_names); i++)
        if (!lists_name(variables->profile, loopback_names[i]))
            buffer_printf(&names, "%s%s", names.size > 0 ? "," : "", loopback_names[i]);
    add_variable(variables, "no_proxy", buffer_string(&names));
    add_variable(variables, "NO_PROXY", buffer_string(&names));
}

static void add_index(struct variables *variables, const char *url)
{
    struct host host;
    struct error unused;
    add_variable(variables, "PIP_INDEX_URL", url);
    add_variable(variables, "UV_DEFAULT_INDEX", url);
    /* Otherwise pip passes over an index that has no TLS. */
    if (starts_with(bytes_of_string(url), "http://") && parse_index(&host, bytes_of_string(url), &unused))
        add_variable(variables, "PIP_TRUSTED_HOST", host_format(&host, 0).text);
}

void network_config_pack_for_worker(struct buffer *out, const struct tenant *tenant,
                                    const struct profile *profile, bool has_certificates)
{
    struct variables variables = {.profile = profile}, placeholders = variables;
    for (size_t i = 0; i < COUNT_OF(proxy_variables); i++)
        add_variable(&variables, proxy_variables[i], URL_WITH_PORT(PROXY_PORT));
    add_exceptions(&variables);
    for (size_t i = 0; has_certificates && i < COUNT_OF(certificate_variables); i++)
        add_variable(&variables, certificate_variables[i], PROXY_CERTIFICATES);
    const char *index = config_last(&profile->network[NETWORK_INDEX].texts);
    if (index != NULL)
        add_index(&variables, index);
    for (size_t i = 0; i < tenant->secrets.texts.count; i++) {
        AUTO_BUFFER struct buffer placeholder = {0};
        proxy_make_placeholder(&placeholder, tenant->secrets.texts.items[i]);
        add_variable(&placeholders, tenant->secrets.texts.items[i], buffer_string(&placeholder));
    }
    struct wire_map map = wire_begin_map(out);
    put_variables(wire_add_key(&map, "variables"), &variables);
    put_variables(wire_add_key(&map, "placeholders"), &placeholders);
    wire_add_bool(&map, "has_certificates", has_certificates);
}

static bool narrow_to(struct narrowing *narrowing, struct bytes text, const struct profile *within,
                      struct error *error)
{
    struct host pattern;
    if (!host_parse_pattern(&pattern, text, error)) {
        error->code = ERROR_BAD_PARAMS;
        return error_prefix(error, "'%.*s'", BYTES_FORMAT(bytes_head(text, HOST_MAX_NAME)));
    }
    struct host_text shown = host_format(&pattern, 0);
    if (within != NULL && !covers(within, &pattern))
        return error_set(error, ERROR_FORBIDDEN,
                         "it can only narrow the profile's list, which does not have %s; the operator can "
                         "allow that with --allow-host or allow_host",
                         shown.text);
    size_t used = strlen(narrowing->patterns), room = sizeof narrowing->patterns - used;
    return (size_t)snprintf(narrowing->patterns + used, room, "%s ", shown.text) < room ||
           error_set(error, ERROR_BAD_PARAMS, "the patterns must fit in %zu bytes",
                     sizeof narrowing->patterns - 1);
}

bool narrowing_unpack(struct narrowing *narrowing, struct bytes array, const struct profile *within,
                      struct error *error)
{
    *narrowing = (struct narrowing){.is_given = wire_is_given(array)};
    struct bytes item;
    for (struct wire_items items = wire_items_of(array); wire_next(&items, &item);)
        if (!narrow_to(narrowing, wire_text(item), within, error))
            return error_prefix(error, "allow_hosts");
    return true;
}

void narrowing_add(struct wire_map *map, const char *key, const struct narrowing *narrowing)
{
    if (!narrowing->is_given)
        return;
    size_t count = 0;
    for (const char *at = narrowing->patterns; *at != '\0'; at++)
        count += *at == ' ';
    wire_put_array(wire_add_key(map, key), count);
    for (const char *at = narrowing->patterns; *at != '\0'; at += strcspn(at, " ") + 1)
        wire_put_text(map->out, bytes_of(at, strcspn(at, " ")));
}
