/* What `open` decides for a session, and how the store keeps that. */
#ifndef SUPERVISOR_SESSION_SETTINGS_H
#define SUPERVISOR_SESSION_SETTINGS_H

#include "supervisor/sandbox/sandbox.h"
#include "supervisor/session/network_config.h"

/* When to keep a page image beside the snapshot. */
enum exact_mode {
    EXACT_UNSET, /* as the profile says */
    EXACT_AUTO,
    EXACT_ALWAYS,
    EXACT_NEVER
};

/* "auto", "always" or "never". */
MUST_CHECK bool exact_mode_parse(struct bytes text, enum exact_mode *mode);
const char *exact_mode_name(enum exact_mode mode);

/* A msgpack value that is copied with the structure around it. Its size is 0 if it was not given. */
struct small_value {
    size_t size;
    uint8_t data[4 * KIB];
};

/* A setting whose comment says that it stays is kept by an `open` that does not name it. */
struct settings {
    char profile_name[CONFIG_MAX_NAME + 1]; /* stays; empty to follow the tenant's first */
    /* That one, as it was when the worker started. If the tenant has lost it, the tenant's first. */
    const struct profile *profile;
    struct limits limits;
    enum exact_mode exact;
    enum sandbox_use use;
    bool manual;
    bool temporary;
    bool is_offline;            /* whatever the profile allows */
    bool keeps_history;         /* nobody named `generations`, so a higher one that the session has stays */
    struct narrowing narrowing; /* stays */
    struct small_value labels;  /* stays; a map of strings */
    struct small_value data_paths; /* stays; an array of the real paths of its ro_bind */
    double ttl;                    /* stays; seconds, or 0 for none. The store has it apart from the rest. */
    uint64_t environment;          /* stays; the id of its `env` (environments.h), or 0 for none */
    bool names_ttl, names_environment;
};

/* All that a sandbox keeps from its start. One can serve under any settings that have the same shape. */
struct sandbox_shape {
    const struct profile *profile;
    uint64_t memory, processes, disk, files, data_digest, environment;
};

struct sandbox_shape settings_shape(const struct settings *settings);
bool settings_have_shape(const struct settings *settings, struct sandbox_shape shape);
/* It borrows from `settings`. */
struct sandbox_spec settings_spec(const struct settings *settings);

MUST_CHECK bool settings_pack(struct buffer *out, const struct settings *settings, struct error *error);
/* `stored` may be empty, for the tenant's defaults. ERROR_STORE_DAMAGED if it makes no sense. */
MUST_CHECK bool settings_unpack(struct settings *settings, struct bytes stored, const struct tenant *tenant,
                                struct error *error);
/* Gives the settings of an `open` whatever stays from those before it. */
void settings_carry_over(struct settings *settings, const struct settings *before);
/* Moves to what the profile has become, and lowers the limits to that. ERROR_FORBIDDEN if the tenant has lost
 * it. */
MUST_CHECK bool settings_follow(struct settings *settings, const struct tenant *tenant, struct error *error);

/* False, with nothing changed, if it does not fit. */
MUST_CHECK bool small_value_set(struct small_value *value, struct bytes packed);

static inline struct bytes small_value_bytes(const struct small_value *value)
{
    return bytes_of(value->data, value->size);
}

/* What the operator allows the session now, or NULL. */
static inline const struct profile *settings_granted_profile(const struct settings *settings,
                                                             const struct tenant *tenant)
{
    return tenant_find_profile(tenant, bytes_of_string(settings->profile_name));
}

static inline bool settings_have_data(const struct settings *settings)
{
    return wire_items_of(small_value_bytes(&settings->data_paths)).left > 0;
}

/* How long a slow disk takes to read or write all that a session may hold, in seconds. */
static inline double settings_time_to_fill_disk(const struct limits *limits)
{
    return (double)limits->disk / (double)(16 * MIB);
}

#endif
