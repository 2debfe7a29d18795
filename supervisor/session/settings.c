#include "supervisor/session/settings.h"

#include <stdio.h>
#include <xxhash.h>

static const char *const mode_names[] = {
    [EXACT_AUTO] = "auto", [EXACT_ALWAYS] = "always", [EXACT_NEVER] = "never"};

bool exact_mode_parse(struct bytes text, enum exact_mode *mode)
{
    for (enum exact_mode named = EXACT_AUTO; named < COUNT_OF(mode_names); named++) {
        if (bytes_is(text, mode_names[named])) {
            *mode = named;
            return true;
        }
    }
    return false;
}

const char *exact_mode_name(enum exact_mode mode)
{
    return mode_names[mode];
}

bool small_value_set(struct small_value *value, struct bytes packed)
{
    if (packed.size > sizeof value->data)
        return false;
    value->size = packed.size;
    if (packed.size > 0)
        memcpy(value->data, packed.data, packed.size);
    return true;
}

struct sandbox_shape settings_shape(const struct settings *settings)
{
    const struct limits *limits = &settings->limits;
    const struct small_value *paths = &settings->data_paths;
    uint64_t digest = settings_have_data(settings) ? XXH3_64bits(paths->data, paths->size) : 0;
    return (struct sandbox_shape){settings->profile, limits->memory, limits->processes,    limits->disk,
                                  limits->files,     digest,         settings->environment};
}

bool settings_have_shape(const struct settings *settings, struct sandbox_shape shape)
{
    struct sandbox_shape own = settings_shape(settings);
    return memcmp(&own, &shape, sizeof shape) == 0;
}

struct sandbox_spec settings_spec(const struct settings *settings)
{
    return (struct sandbox_spec){.limits = settings->limits,
                                 .data_paths = small_value_bytes(&settings->data_paths)};
}

static void add_unless_empty(struct wire_map *map, const char *key, const struct small_value *value)
{
    if (wire_items_of(small_value_bytes(value)).left > 0)
        wire_add_value(map, key, small_value_bytes(value));
}

bool settings_pack(struct buffer *out, const struct settings *settings, struct error *error)
{
    struct wire_map map = wire_begin_map(out);
    wire_add_bool(&map, "manual", settings->manual);
    if (settings->exact != EXACT_UNSET)
        wire_add_string(&map, "exact", exact_mode_name(settings->exact));
    if (settings->profile_name[0] != '\0')
        wire_add_string(&map, "profile", settings->profile_name);
    if (settings->environment != 0)
        wire_add_int(&map, "environment", (int64_t)settings->environment);
    add_unless_empty(&map, "labels", &settings->labels);
    add_unless_empty(&map, "ro_bind", &settings->data_paths);
    narrowing_add(&map, "allow_hosts", &settings->narrowing);
    limits_pack(wire_add_key(&map, "limits"), &settings->limits);
    return !out->failed || error_no_memory(error);
}

static void lower_limits(struct settings *settings, const struct tenant *tenant)
{
    struct limits ceiling = settings->profile->limits;
    /* Only an operator can have raised this one, and a mere default must not erase the history. */
    if (!settings->profile->names_generations)
        ceiling.generations = settings->limits.generations;
    if (!tenant->is_operator)
        limits_clamp(&settings->limits, &ceiling);
}

static bool read_stored(struct settings *settings, struct bytes stored, const struct tenant *tenant,
                        struct error *error)
{
    AUTO_UNPACKED msgpack_unpacked fields = {0};
    if (!wire_check(stored, error) || !unpack(&fields, stored, error))
        return false;
    snprintf(settings->profile_name, sizeof settings->profile_name, "%.*s",
             BYTES_FORMAT(wire_text(wire_get(stored, "profile"))));
    const struct profile *granted = settings_granted_profile(settings, tenant);
    if (granted != NULL)
        settings->profile = granted;
    settings->limits = settings->profile->limits;
    settings->manual = unpack_bool(unpack_get(fields.data, "manual"));
    settings->environment = (uint64_t)unpack_int(unpack_get(fields.data, "environment"), 0);
    if (!exact_mode_parse(unpack_data(unpack_get(fields.data, "exact")), &settings->exact))
        settings->exact = EXACT_UNSET;
    if (!small_value_set(&settings->labels, wire_get(stored, "labels")) ||
        !small_value_set(&settings->data_paths, wire_get(stored, "ro_bind")))
        return error_set(error, ERROR_TOO_LARGE, "its labels or paths are too long");
    return limits_unpack(&settings->limits, unpack_get(fields.data, "limits"), error) &&
           narrowing_unpack(&settings->narrowing, wire_get(stored, "allow_hosts"), NULL, error);
}

bool settings_unpack(struct settings *settings, struct bytes stored, const struct tenant *tenant,
                     struct error *error)
{
    *settings = (struct settings){.profile = tenant->profile, .limits = tenant->profile->limits};
    if (stored.size > 0 && !read_stored(settings, stored, tenant, error)) {
        if (error->code == ERROR_NO_MEMORY)
            return false;
        error->code = ERROR_STORE_DAMAGED;
        return error_prefix(error, "the session's stored settings are damaged");
    }
    /* The operator may have lowered the profile's limits since. Without its profile, the session cannot run.
     */
    if (settings_granted_profile(settings, tenant) != NULL)
        lower_limits(settings, tenant);
    return true;
}

/*
 * A lower `generations` erases what a later one cannot bring back. And a session must not get more hosts, or
 * lose its labels, because somebody opened it without a word about them.
 */
void settings_carry_over(struct settings *settings, const struct settings *before)
{
    if (settings->keeps_history && before->limits.generations > settings->limits.generations)
        settings->limits.generations = before->limits.generations;
    if (!settings->narrowing.is_given)
        settings->narrowing = before->narrowing;
    if (settings->profile_name[0] == '\0')
        memcpy(settings->profile_name, before->profile_name, sizeof settings->profile_name);
    if (settings->labels.size == 0)
        settings->labels = before->labels;
    if (settings->data_paths.size == 0)
        settings->data_paths = before->data_paths;
    if (!settings->names_ttl)
        settings->ttl = before->ttl;
    if (!settings->names_environment)
        settings->environment = before->environment;
}

bool settings_follow(struct settings *settings, const struct tenant *tenant, struct error *error)
{
    const struct profile *granted = settings_granted_profile(settings, tenant);
    if (granted == NULL)
        return error_set(
            error, ERROR_FORBIDDEN,
            "the session has the profile '%s', which the tenant '%s' does not have here; `open` it with "
            "another",
            settings->profile_name, tenant->name);
    if (granted != settings->profile) {
        settings->profile = granted;
        lower_limits(settings, tenant);
    }
    return true;
}
