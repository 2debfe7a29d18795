#include "supervisor/config/transfer.h"

#include "policy/protocol/fields.h"
#include "policy/protocol/wire.h"

#define PROFILE(name, kind) FIELD(struct profile, name, FIELD_##kind)
#define TENANT(name, kind) FIELD(struct tenant, name, FIELD_##kind)
#define SECRET(key)                                                \
    FIELD(struct config_secret, keys[key].origins, FIELD_STRINGS), \
        FIELD(struct config_secret, keys[key].texts, FIELD_STRINGS)

/* The origins come first in each table. A section that has only moved in the file has not changed. */
#define PROFILE_ORIGINS 4
#define TENANT_ORIGINS 2

/* clang-format off */
static const struct field profile_fields[] = {
    PROFILE(network[NETWORK_ALLOW].origins, STRINGS), PROFILE(network[NETWORK_DENY].origins, STRINGS),
    PROFILE(network[NETWORK_INDEX].origins, STRINGS), PROFILE(network[NETWORK_CA_FILE].origins, STRINGS),
    PROFILE(network[NETWORK_ALLOW].texts, STRINGS), PROFILE(network[NETWORK_DENY].texts, STRINGS),
    PROFILE(network[NETWORK_INDEX].texts, STRINGS), PROFILE(network[NETWORK_CA_FILE].texts, STRINGS),
    PROFILE(network_limits, PLAIN), PROFILE(has_route, PLAIN),
    PROFILE(name, PATH), PROFILE(venv, PATH), PROFILE(exact, PATH), PROFILE(preloads, STRINGS),
    PROFILE(rules, STRINGS), PROFILE(ro_binds, STRINGS), PROFILE(writable, STRINGS), PROFILE(environment, STRINGS),
    PROFILE(limits, PLAIN), PROFILE(tracks_writes, PLAIN), PROFILE(reuses_sandboxes, PLAIN),
    PROFILE(is_on_disk, PLAIN), PROFILE(names_generations, PLAIN), {0}};

static const struct field tenant_fields[] = {
    TENANT(profile_names.origins, STRINGS), TENANT(secrets.origins, STRINGS),
    TENANT(profile_names.texts, STRINGS), TENANT(secrets.texts, STRINGS),
    TENANT(name, PATH), TENANT(search_roots, STRINGS), TENANT(data_roots, STRINGS), TENANT(token_hashes, STRINGS),
    TENANT(uids, STRINGS), TENANT(is_anonymous, PLAIN), TENANT(max_connections, PLAIN), TENANT(max_sessions, PLAIN),
    TENANT(max_storage, PLAIN), TENANT(max_workers, PLAIN), TENANT(max_running, PLAIN), TENANT(max_queued, PLAIN),
    {0}};

static const struct field secret_fields[] = {
    SECRET(SECRET_NAME), SECRET(SECRET_FILE), SECRET(SECRET_HOST), SECRET(SECRET_PATH), {0}};
/* clang-format on */

void config_pack(struct buffer *out, const struct config *config)
{
    struct wire_map map = wire_begin_map(out);
    wire_add_bool(&map, "has_tenants", config->has_tenants);
    wire_add_int(&map, "server_digest", (int64_t)config->server_digest);
    wire_put_array(wire_add_key(&map, "profiles"), config->profile_count);
    for (size_t i = 0; i < config->profile_count; i++)
        fields_pack(out, profile_fields, config->profiles[i]);
    wire_put_array(wire_add_key(&map, "tenants"), config->tenant_count);
    for (size_t i = 0; i < config->tenant_count; i++)
        fields_pack(out, tenant_fields, config->tenants[i]);
    wire_put_array(wire_add_key(&map, "secrets"), config->secret_count);
    for (size_t i = 0; i < config->secret_count; i++)
        fields_pack(out, secret_fields, &config->secrets[i]);
}

static bool read_record(const struct field *fields, void *record, struct bytes packed, struct error *error)
{
    AUTO_UNPACKED msgpack_unpacked unpacked = {0};
    return unpack(&unpacked, packed, error) && fields_unpack(fields, record, unpacked.data, error);
}

static bool are_equal(const struct field *fields, const void *one, const void *other)
{
    AUTO_BUFFER struct buffer first = {0}, second = {0};
    fields_pack(&first, fields, one);
    fields_pack(&second, fields, other);
    return !first.failed && !second.failed && bytes_equal(buffer_bytes(&first), buffer_bytes(&second));
}

static bool read_profile(struct config *fresh, struct bytes packed, const struct config *current,
                         struct error *error)
{
    struct profile *profile = config_add_profile(fresh, "", error);
    if (profile == NULL)
        return false;
    free(take_pointer(&profile->name));
    if (!read_record(profile_fields, profile, packed, error))
        return false;
    struct profile *known = config_find_profile(current, bytes_of_string(profile->name));
    if (known != NULL && are_equal(profile_fields + PROFILE_ORIGINS, known, profile)) {
        profile_release(profile);
        fresh->profiles[fresh->profile_count - 1] = profile_hold(known);
    }
    return true;
}

static bool read_tenant(struct config *fresh, struct bytes packed, const struct config *current,
                        struct error *error)
{
    struct tenant *tenant = config_add_tenant(fresh, "", error);
    if (tenant == NULL)
        return false;
    free(take_pointer(&tenant->name));
    if (!read_record(tenant_fields, tenant, packed, error) || !config_link_profiles(fresh, error))
        return false;
    struct tenant *known = config_find_tenant(current, bytes_of_string(tenant->name));
    if (known != NULL && are_equal(tenant_fields + TENANT_ORIGINS, known, tenant) &&
        memcmp(known->profiles, tenant->profiles, tenant->profile_count * sizeof(struct profile *)) == 0) {
        tenant_release(tenant);
        fresh->tenants[fresh->tenant_count - 1] = tenant_hold(known);
    }
    return true;
}

bool config_unpack(struct config *fresh, struct bytes packed, const struct config *current,
                   struct error *error)
{
    struct wire_items secrets = wire_items_of(wire_get(packed, "secrets"));
    struct bytes item;
    fresh->tier = current->tier;
    fresh->has_tenants = wire_bool(wire_get(packed, "has_tenants"), false);
    fresh->server_digest = (uint64_t)wire_int(wire_get(packed, "server_digest"), 0);
    for (struct wire_items items = wire_items_of(wire_get(packed, "profiles")); wire_next(&items, &item);)
        if (!read_profile(fresh, item, current, error))
            return false;
    for (struct wire_items items = wire_items_of(wire_get(packed, "tenants")); wire_next(&items, &item);)
        if (!read_tenant(fresh, item, current, error))
            return false;
    if ((fresh->secrets = allocate((secrets.left + 1) * sizeof *fresh->secrets, error)) == NULL)
        return false;
    while (wire_next(&secrets, &item))
        if (!read_record(secret_fields, &fresh->secrets[fresh->secret_count++], item, error))
            return false;
    return true;
}
