#include "supervisor/config/keys.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <pwd.h>
#include <stdio.h>
#include <strings.h>

#include "policy/protocol/control.h"

#define TOKEN_HASH_LENGTH 64
#define MAX_READY_WORKERS 1024
#define MAX_SECONDS 1e9

typedef bool reader(void *field, const struct config_entry *entry, struct error *error);

static bool expected(const char *what, const struct config_entry *entry, struct error *error)
{
    return error_set(error, ERROR_USAGE, "'%s' must be %s, not '%s'", entry->key, what, entry->value);
}

static bool read_flag(void *field, const struct config_entry *entry, struct error *error)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(entry->value, words[i]) == 0) {
            *(bool *)field = i % 2 == 1;
            return true;
        }
    }
    return expected("true or false", entry, error);
}

static bool parse_count(const char *text, uint64_t *count)
{
    char *end;
    errno = 0;
    *count = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && *end == '\0' && errno == 0;
}

static bool read_count(void *field, const struct config_entry *entry, struct error *error)
{
    return parse_count(entry->value, field) || expected("a whole number", entry, error);
}

static bool read_ready_workers(void *field, const struct config_entry *entry, struct error *error)
{
    uint64_t count;
    if (!parse_count(entry->value, &count) || count > MAX_READY_WORKERS)
        return expected("a whole number up to 1024", entry, error);
    *(unsigned *)field = (unsigned)count;
    return true;
}

static bool read_size(void *field, const struct config_entry *entry, struct error *error)
{
    double size;
    if (!limits_parse_size(entry->value, &size) || size != floor(size) || size >= (double)INT64_MAX)
        return expected("a size such as 512M", entry, error);
    *(uint64_t *)field = (uint64_t)size;
    return true;
}

static bool read_seconds(void *field, const struct config_entry *entry, struct error *error)
{
    char *end;
    double seconds = strtod(entry->value, &end);
    if (*end != '\0' || !(seconds >= 0 && seconds <= MAX_SECONDS))
        return expected("a number of seconds", entry, error);
    *(double *)field = seconds;
    return true;
}

static bool read_tier(void *field, const struct config_entry *entry, struct error *error)
{
    return tier_parse(entry->value, field, error);
}

static bool read_text(void *field, const struct config_entry *entry, struct error *error)
{
    free(*(char **)field);
    return (*(char **)field = strdup(entry->value)) != NULL || error_no_memory(error);
}

static bool read_path(void *field, const struct config_entry *entry, struct error *error)
{
    char *path;
    if (entry->value[0] == '/')
        return read_text(field, entry, error);
    if (asprintf(&path, "%s/%s", entry->folder, entry->value) < 0)
        return error_no_memory(error);
    *(char **)field = path;
    return true;
}

static bool read_store(void *field, const struct config_entry *entry, struct error *error)
{
    if (strstr(entry->value, "://") == NULL)
        return read_path(field, entry, error);
    /* The value is left out of the message, as a URL may hold a password. */
    if (strncmp(entry->value, "postgresql://", 13) != 0 && strncmp(entry->value, "postgres://", 11) != 0)
        return error_set(error, ERROR_USAGE, "'store' must be a folder or a postgresql:// URL");
    return read_text(field, entry, error);
}

/* Links in an absolute path stay, as sessions must see it where the operator wrote it. */
static bool read_existing_path(void *field, const struct config_entry *entry, struct error *error)
{
    AUTO_FREE char *written = NULL;
    if (!read_path(&written, entry, error))
        return false;
    AUTO_FREE char *resolved = realpath(written, NULL);
    if (resolved == NULL)
        return error_errno(error, ERROR_USAGE, "cannot use '%s'", written);
    *(char **)field = take_pointer(entry->value[0] == '/' ? &written : &resolved);
    return true;
}

static bool add_path(void *field, const struct config_entry *entry, struct error *error)
{
    AUTO_FREE char *path = NULL;
    return read_existing_path(&path, entry, error) && string_list_add(field, bytes_of_string(path), error);
}

static bool add_value(void *field, const struct config_entry *entry, struct error *error)
{
    return config_values_add(field, entry->value, entry->origin, error);
}

static bool add_file(void *field, const struct config_entry *entry, struct error *error)
{
    AUTO_FREE char *path = NULL;
    return read_existing_path(&path, entry, error) && config_values_add(field, path, entry->origin, error);
}

static bool read_workspace(void *field, const struct config_entry *entry, struct error *error)
{
    *(bool *)field = strcmp(entry->value, "disk") == 0;
    return *(bool *)field || strcmp(entry->value, "memory") == 0 || expected("memory or disk", entry, error);
}

/* Folders are compared by their text, so each has one spelling. */
static bool add_writable(void *field, const struct config_entry *entry, struct error *error)
{
    char closed[NAME_MAX + 2];
    size_t length = strlen(entry->value);
    length -= length > 1 && entry->value[length - 1] == '/';
    snprintf(closed, sizeof closed, "%.*s/", (int)length, entry->value);
    if (closed[0] != '/' || length > NAME_MAX || strstr(closed, "//") != NULL ||
        strstr(closed, "/./") != NULL || strstr(closed, "/../") != NULL)
        return expected("an absolute path below /, of at most 255 bytes, with no '.', '..' or '//'", entry,
                        error);
    if (((struct string_list *)field)->count == CONTROL_MAX_WRITABLE)
        return error_set(error, ERROR_USAGE, "there can be at most %d writable folders",
                         CONTROL_MAX_WRITABLE);
    return string_list_add(field, bytes_of(entry->value, length), error);
}

static bool add_words(void *field, const struct config_entry *entry, struct error *error)
{
    static const char separators[] = ", \t";
    for (const char *at = entry->value; *(at += strspn(at, separators)) != '\0';
         at += strcspn(at, separators))
        if (!string_list_add(field, bytes_of(at, strcspn(at, separators)), error))
            return false;
    return true;
}

static bool add_assignment(void *field, const struct config_entry *entry, struct error *error)
{
    if (entry->value[0] == '=' || strchr(entry->value, '=') == NULL)
        return error_set(error, ERROR_USAGE, "'%s' must be NAME=VALUE", entry->key);
    return string_list_add(field, bytes_of_string(entry->value), error);
}

static bool add_token_hash(void *field, const struct config_entry *entry, struct error *error)
{
    /* The value is left out of the message, as the likeliest mistake is the token itself. */
    if (strlen(entry->value) != TOKEN_HASH_LENGTH ||
        strspn(entry->value, "0123456789abcdefABCDEF") != TOKEN_HASH_LENGTH)
        return error_set(error, ERROR_USAGE,
                         "'%s' must be the 64 hex digits from: printf %%s \"$TOKEN\" | sha256sum",
                         entry->key);
    char hash[TOKEN_HASH_LENGTH];
    for (size_t i = 0; i < sizeof hash; i++)
        hash[i] = (char)tolower((unsigned char)entry->value[i]);
    return string_list_add(field, bytes_of(hash, sizeof hash), error);
}

static bool add_uid(void *field, const struct config_entry *entry, struct error *error)
{
    uint64_t uid;
    if (!parse_count(entry->value, &uid) || uid >= UINT32_MAX) {
        const struct passwd *user = getpwnam(entry->value);
        if (user == NULL)
            return expected("a user's number or name", entry, error);
        uid = user->pw_uid;
    }
    char number[24];
    snprintf(number, sizeof number, "%u", (uid_t)uid);
    return string_list_add(field, bytes_of_string(number), error);
}

/* A number need have no account. It is then its own group, and has no home. */
static bool read_user(void *field, const struct config_entry *entry, struct error *error)
{
    uint64_t uid;
    bool is_number = parse_count(entry->value, &uid) && uid < UINT32_MAX;
    const struct passwd *account = is_number ? getpwuid((uid_t)uid) : getpwnam(entry->value);
    struct user *user = field;
    if (account != NULL)
        *user = (struct user){strdup(account->pw_name), strdup(account->pw_dir), account->pw_uid,
                              account->pw_gid};
    else if (is_number)
        *user = (struct user){strdup(entry->value), strdup("/nonexistent"), (uid_t)uid, (gid_t)uid};
    else
        return expected("a user's number or name", entry, error);
    return (user->name != NULL && user->home != NULL) || error_no_memory(error);
}

#define SERVER(field) CONFIG_SERVER, offsetof(struct config, field)
#define PROFILE(field) CONFIG_PROFILE, offsetof(struct profile, field)
#define SECRET(key) CONFIG_SECRET, offsetof(struct config_secret, keys[key])
#define TENANT(field) CONFIG_TENANT, offsetof(struct tenant, field)

static const struct key {
    const char *name;
    enum config_section section;
    size_t offset;
    reader *read;
    enum {
        ONCE,
        ONCE_ABOVE_ZERO,
        REPEATS
    } use;
} keys[] = {
    {"store", SERVER(store), read_store, ONCE},
    {"durable", SERVER(durable), read_flag, ONCE},
    {"isolation", SERVER(tier), read_tier, ONCE},
    {"allow_no_cgroups", SERVER(allow_no_cgroups), read_flag, ONCE},
    {"socket", SERVER(socket), read_path, ONCE},
    {"http", SERVER(http), read_text, ONCE},
    {"host", SERVER(hosts), add_words, REPEATS},
    {"ready_workers", SERVER(ready_workers), read_ready_workers, ONCE},
    {"memory_budget", SERVER(memory_budget), read_size, ONCE},
    {"image_budget", SERVER(image_budget), read_size, ONCE},
    {"max_running", SERVER(max_running), read_count, ONCE},
    {"idle_timeout", SERVER(idle_timeout), read_seconds, ONCE},
    {"session_ttl", SERVER(session_ttl), read_seconds, ONCE},
    {"client_timeout", SERVER(client_timeout), read_seconds, ONCE},
    {"grace", SERVER(grace), read_seconds, ONCE},
    {"workspace_dir", SERVER(workspace_dir), read_existing_path, ONCE},
    {"user", SERVER(user), read_user, ONCE},

    {"venv", PROFILE(venv), read_existing_path, ONCE},
    {"preload", PROFILE(preloads), add_words, REPEATS},
    {"rules", PROFILE(rules), add_words, REPEATS},
    {"ro_bind", PROFILE(ro_binds), add_path, REPEATS},
    {"workspace", PROFILE(is_on_disk), read_workspace, ONCE},
    {"writable", PROFILE(writable), add_writable, REPEATS},
    {"env", PROFILE(environment), add_assignment, REPEATS},
    {"exact", PROFILE(exact), read_text, ONCE},
    {"track_writes", PROFILE(tracks_writes), read_flag, ONCE},
    {"reuse_sandboxes", PROFILE(reuses_sandboxes), read_flag, ONCE},
    {"allow_host", PROFILE(network[NETWORK_ALLOW]), add_value, REPEATS},
    {"deny_host", PROFILE(network[NETWORK_DENY]), add_value, REPEATS},
    {"index", PROFILE(network[NETWORK_INDEX]), add_value, ONCE},
    {"upstream_proxy", PROFILE(network[NETWORK_UPSTREAM]), add_value, ONCE},
    {"ca_file", PROFILE(network[NETWORK_CA_FILE]), add_file, ONCE},
    {"network_connections", PROFILE(network_limits.connections), read_count, ONCE_ABOVE_ZERO},
    {"network_bytes", PROFILE(network_limits.bytes), read_size, ONCE_ABOVE_ZERO},
    {"network_open_connections", PROFILE(network_limits.open_connections), read_count, ONCE_ABOVE_ZERO},
    {"network_connect_time", PROFILE(network_limits.connect_time), read_seconds, ONCE_ABOVE_ZERO},
    {"network_idle_time", PROFILE(network_limits.idle_time), read_seconds, ONCE_ABOVE_ZERO},
    {"network_connection_time", PROFILE(network_limits.connection_time), read_seconds, ONCE_ABOVE_ZERO},

    {"file", SECRET(SECRET_FILE), add_file, ONCE},
    {"host", SECRET(SECRET_HOST), add_value, ONCE},
    {"path", SECRET(SECRET_PATH), add_value, ONCE},

    {"profile", TENANT(profile_names), add_value, REPEATS},
    {"token_sha256", TENANT(token_hashes), add_token_hash, REPEATS},
    {"uid", TENANT(uids), add_uid, REPEATS},
    {"anonymous", TENANT(is_anonymous), read_flag, ONCE},
    {"search_root", TENANT(search_roots), add_path, REPEATS},
    {"data_root", TENANT(data_roots), add_path, REPEATS},
    {"secret", TENANT(secrets), add_value, REPEATS},
    {"max_sessions", TENANT(max_sessions), read_count, ONCE},
    {"max_storage", TENANT(max_storage), read_size, ONCE},
    {"max_workers", TENANT(max_workers), read_count, ONCE},
    {"max_running", TENANT(max_running), read_count, ONCE},
    {"max_queued", TENANT(max_queued), read_count, ONCE},
    {"max_connections", TENANT(max_connections), read_count, ONCE},
};

static const struct key *find(const struct config_entry *entry)
{
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++)
        if (key->section == entry->section && strcmp(key->name, entry->key) == 0)
            return key;
    return NULL;
}

bool config_key_repeats(const struct config_entry *entry)
{
    const struct key *key = find(entry);
    return key != NULL && key->use == REPEATS;
}

static bool complete_profile(struct profile *profile, struct error *error)
{
    profile->has_route =
        profile->network[NETWORK_UPSTREAM].texts.count + profile->network[NETWORK_CA_FILE].texts.count > 0;
    return profile_check_writable(profile, error);
}

bool config_key_apply(const struct config_entry *entry, struct error *error)
{
    const struct key *key = find(entry);
    if (key != NULL && entry->value[0] == '\0')
        return error_set(error, ERROR_USAGE, "'%s' has no value", entry->key);
    if (key != NULL && key->use == ONCE_ABOVE_ZERO && !(strtod(entry->value, NULL) > 0))
        return expected("a number above 0", entry, error);
    if (key != NULL)
        return key->read((char *)entry->target + key->offset, entry, error) &&
               (entry->section != CONFIG_PROFILE || complete_profile(entry->target, error));
    if (entry->section == CONFIG_PROFILE && limits_has(entry->key))
        return profile_set_limit(entry->target, entry->key, entry->value, error);

    AUTO_BUFFER struct buffer known = {0};
    for (key = keys; key < keys + COUNT_OF(keys); key++)
        if (key->section == entry->section)
            buffer_printf(&known, "%s%s", known.size > 0 ? ", " : "", key->name);
    return error_set(error, ERROR_USAGE, "this section has no key '%s'; it takes %.*s%s", entry->key,
                     BYTES_FORMAT(buffer_bytes(&known)),
                     entry->section == CONFIG_PROFILE ? ", and the limits" : "");
}

bool config_key_override(struct config *config, const char *option, const char *key, const char *value,
                         struct error *error)
{
    struct config_entry entry = {CONFIG_SERVER, config, key, value, ".", option};
    if (find(&entry) == NULL)
        entry = (struct config_entry){CONFIG_PROFILE, config->profiles[0], key, value, ".", option};
    return config_key_apply(&entry, error);
}
