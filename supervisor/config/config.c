#include "supervisor/config/config.h"

#include <assert.h>

#include "policy/confine/view.h"

enum {
    DEFAULT_READY_WORKERS = 4,
    DEFAULT_GRACE = 5,
    DEFAULT_CLIENT_TIMEOUT = 60
};

struct profile *config_add_profile(struct config *config, const char *name, struct error *error)
{
    struct profile **all =
        reallocarray(config->profiles, config->profile_count + 1, sizeof(struct profile *));
    struct profile *profile = all != NULL ? malloc(sizeof *profile) : NULL;
    config->profiles = all != NULL ? all : config->profiles;
    if (profile != NULL) {
        all[config->profile_count++] = profile;
        *profile = (struct profile){.users = 1,
                                    .name = strdup(name),
                                    .limits = limits_default,
                                    .tracks_writes = true,
                                    .reuses_sandboxes = true,
                                    .network_limits = proxy_limits_default};
    }
    return (profile != NULL && profile->name != NULL) || error_no_memory(error) ? profile : NULL;
}

struct tenant *config_add_tenant(struct config *config, const char *name, struct error *error)
{
    struct tenant **all = reallocarray(config->tenants, config->tenant_count + 1, sizeof(struct tenant *));
    struct tenant *tenant = all != NULL ? malloc(sizeof *tenant) : NULL;
    config->tenants = all != NULL ? all : config->tenants;
    if (tenant != NULL) {
        *tenant = (struct tenant){.users = 1, .name = strdup(name), .number = config->tenant_count};
        all[config->tenant_count++] = tenant;
    }
    return (tenant != NULL && tenant->name != NULL) || error_no_memory(error) ? tenant : NULL;
}

static struct profile *find_among(struct profile *const *profiles, size_t count, struct bytes name)
{
    for (size_t i = 0; i < count; i++)
        if (name.size == 0 || bytes_is(name, profiles[i]->name))
            return profiles[i];
    return NULL;
}

struct profile *config_find_profile(const struct config *config, struct bytes name)
{
    return find_among(config->profiles, config->profile_count, name);
}

struct profile *tenant_find_profile(const struct tenant *tenant, struct bytes name)
{
    return find_among(tenant->profiles, tenant->profile_count, name);
}

struct tenant *config_find_tenant(const struct config *config, struct bytes name)
{
    for (size_t i = 0; i < config->tenant_count; i++)
        if (bytes_is(name, config->tenants[i]->name))
            return config->tenants[i];
    return NULL;
}

static bool link_profiles(const struct config *config, struct tenant *tenant, struct error *error)
{
    const struct config_values *names = &tenant->profile_names;
    if ((tenant->profiles = allocate((names->texts.count + 1) * sizeof(struct profile *), error)) == NULL)
        return false;
    for (size_t i = 0; i == 0 || i < names->texts.count; i++) {
        const char *name = names->texts.count > 0 ? names->texts.items[i] : "";
        struct profile *profile = config_find_profile(config, bytes_of_string(name));
        if (profile == NULL)
            return error_set(error, ERROR_BAD_INPUT, "%s: there is no [profile %s]", names->origins.items[i],
                             name);
        tenant->profiles[tenant->profile_count++] = profile_hold(profile);
    }
    tenant->profile = tenant->profiles[0];
    return true;
}

bool config_link_profiles(struct config *config, struct error *error)
{
    for (size_t i = 0; i < config->tenant_count; i++)
        if (config->tenants[i]->profiles == NULL && !link_profiles(config, config->tenants[i], error))
            return false;
    return true;
}

bool config_init(struct config *config, struct error *error)
{
    *config = (struct config){.tier = TIER_NAMESPACES,
                              .ready_workers = DEFAULT_READY_WORKERS,
                              .grace = DEFAULT_GRACE,
                              .client_timeout = DEFAULT_CLIENT_TIMEOUT};
    if (config_add_profile(config, "default", error) == NULL ||
        config_add_tenant(config, "default", error) == NULL)
        return false;
    config->tenants[0]->is_operator = true;
    return config_link_profiles(config, error);
}

static void copy_grants(struct config *to, const struct config *from)
{
    to->profiles = from->profiles, to->profile_count = from->profile_count;
    to->tenants = from->tenants, to->tenant_count = from->tenant_count;
    to->secrets = from->secrets, to->secret_count = from->secret_count;
    to->has_tenants = from->has_tenants;
}

void config_swap(struct config *config, struct config *other)
{
    struct config before = *config;
    copy_grants(config, other);
    copy_grants(other, &before);
}

bool config_values_add(struct config_values *values, const char *text, const char *origin,
                       struct error *error)
{
    return string_list_add(&values->origins, bytes_of_string(origin), error) &&
           string_list_add(&values->texts, bytes_of_string(text), error);
}

static void values_free(struct config_values *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        string_list_free(&values[i].texts);
        string_list_free(&values[i].origins);
    }
}

void profile_release(struct profile *profile)
{
    if (profile == NULL || --profile->users > 0)
        return;
    free(profile->name);
    free(profile->venv);
    free(profile->exact);
    string_list_free(&profile->preloads);
    string_list_free(&profile->rules);
    string_list_free(&profile->ro_binds);
    string_list_free(&profile->writable);
    string_list_free(&profile->environment);
    values_free(profile->network, NETWORK_KEY_COUNT);
    free(profile);
}

void tenant_release(struct tenant *tenant)
{
    for (struct tenant *earlier; tenant != NULL && --tenant->users == 0; tenant = earlier) {
        earlier = tenant->earlier;
        for (size_t i = 0; i < tenant->profile_count; i++)
            profile_release(tenant->profiles[i]);
        free(tenant->profiles);
        free(tenant->name);
        values_free(&tenant->profile_names, 1);
        values_free(&tenant->secrets, 1);
        string_list_free(&tenant->search_roots);
        string_list_free(&tenant->data_roots);
        string_list_free(&tenant->token_hashes);
        string_list_free(&tenant->uids);
        free(tenant);
    }
}

void config_free(struct config *config)
{
    for (size_t i = 0; i < config->profile_count; i++)
        profile_release(config->profiles[i]);
    for (size_t i = 0; i < config->tenant_count; i++)
        tenant_release(config->tenants[i]);
    for (size_t i = 0; i < config->output_count; i++) {
        free(config->outputs[i].name);
        free(config->outputs[i].path);
    }
    for (size_t i = 0; i < config->secret_count; i++)
        values_free(config->secrets[i].keys, SECRET_KEY_COUNT);
    free(config->secrets);
    free(config->user.name);
    free(config->user.home);
    free(config->profiles);
    free(config->tenants);
    free(config->store);
    free(config->unused_store);
    free(config->workspace_dir);
    free(config->socket);
    free(config->http);
    string_list_free(&config->hosts);
    *config = (struct config){0};
}

bool config_is_url(const char *store)
{
    return store[0] != '/' && strstr(store, "://") != NULL;
}

bool config_add_output(struct config *config, const char *name, enum output_kind kind, struct error *error)
{
    assert(config->output_count < CONFIG_MAX_OUTPUTS);
    char *real = kind != OUTPUT_JOURNAL ? realpath(name, NULL) : NULL;
    struct output_file *output = &config->outputs[config->output_count++];
    *output = (struct output_file){strdup(name), real != NULL ? real : strdup(name), kind};
    return (output->name != NULL && output->path != NULL) || error_no_memory(error);
}

static bool check_apart(const char *path, const char *const *others, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (others[i] != NULL && (view_is_within(path, others[i]) || view_is_within(others[i], path)))
            return error_set(error, ERROR_USAGE,
                             "the writable folder %s overlaps %s, which sessions have already", path,
                             others[i]);
    return true;
}

bool profile_check_writable(const struct profile *profile, struct error *error)
{
    const char *const taken[] = {"/workspace", "/tmp",  "/staged", "/var/tmp", "/usr",
                                 "/bin",       "/sbin", "/lib",    "/lib64",   "/etc",
                                 "/proc",      "/sys",  "/dev",    "/run/bin", profile->venv};
    const char *const *paths = (const char *const *)profile->writable.items;
    for (size_t i = 0; i < profile->writable.count; i++)
        if (!check_apart(paths[i], taken, COUNT_OF(taken), error) ||
            !check_apart(paths[i], paths, i, error) ||
            !check_apart(paths[i], (const char *const *)profile->ro_binds.items, profile->ro_binds.count,
                         error))
            return false;
    return true;
}

static bool is_in_any(const char *file, const char *const *folders, size_t count)
{
    for (size_t i = 0; file != NULL && i < count; i++) {
        AUTO_FREE char *real = folders[i] != NULL ? realpath(folders[i], NULL) : NULL;
        if (real != NULL && view_is_within(file, real))
            return true;
    }
    return false;
}

static bool is_in_list(const char *file, const struct string_list *folders)
{
    return is_in_any(file, (const char *const *)folders->items, folders->count);
}

static bool can_read(const struct tenant *tenant, const char *file)
{
    bool can = is_in_list(file, &tenant->search_roots) || is_in_list(file, &tenant->data_roots);
    for (size_t i = 0; i < tenant->profile_count; i++) {
        const char *const always[] = {"/usr", "/etc/ssl/certs", "/etc/pki/tls/certs",
                                      tenant->profiles[i]->venv};
        can |= is_in_any(file, always, COUNT_OF(always)) || is_in_list(file, &tenant->profiles[i]->ro_binds);
    }
    return can;
}

bool config_check_secrets_hidden(const struct config *config, struct error *error)
{
    for (size_t i = 0; i < config->secret_count * config->tenant_count; i++) {
        const struct config_values *file = &config->secrets[i / config->tenant_count].keys[SECRET_FILE];
        AUTO_FREE char *real = file->texts.count > 0 ? realpath(config_last(&file->texts), NULL) : NULL;
        if (can_read(config->tenants[i % config->tenant_count], real))
            return error_set(error, ERROR_BAD_INPUT, "%s: %s is in a folder that sessions can read",
                             config_last(&file->origins), real);
    }
    return true;
}

bool profile_set_limit(struct profile *profile, const char *name, const char *text, struct error *error)
{
    profile->names_generations |= strcmp(name, "generations") == 0;
    return limits_parse(&profile->limits, name, text, error);
}
