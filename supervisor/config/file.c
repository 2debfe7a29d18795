#include "supervisor/config/file.h"

#include <libgen.h>
#include <stdio.h>
#include <xxhash.h>

#include "supervisor/config/keys.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
#define SPACES " \t\n\v\f\r"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define MAX_ENTRY_SIZE 197

enum {
    DEFAULT_IDLE_TIMEOUT = 600,
    DEFAULT_MAX_RUNNING = 256,
    DEFAULT_MAX_WORKERS = 1024,
    DEFAULT_MAX_QUEUED = 4096,
    DEFAULT_MAX_CONNECTIONS = 256
};

struct parser {
    struct config *config;
    int line_number;
    struct config_entry entry; /* its target is NULL before the first section */
    char origin[512];
    int section_line;
    struct string_list seen_sections;
    struct string_list seen_keys; /* in this section */
    struct error *error;
};

static void set_quotas(struct tenant *tenant)
{
    tenant->is_operator = false;
    tenant->max_workers = DEFAULT_MAX_WORKERS;
    tenant->max_queued = DEFAULT_MAX_QUEUED;
    tenant->max_connections = DEFAULT_MAX_CONNECTIONS;
}

void config_file_server_defaults(struct config *config)
{
    config->idle_timeout = DEFAULT_IDLE_TIMEOUT;
    config->max_running = DEFAULT_MAX_RUNNING;
    set_quotas(config->tenants[0]);
}

static bool open_profile(struct parser *parser, const char *name)
{
    struct profile *known = config_find_profile(parser->config, bytes_of_string(name));
    parser->entry.section = CONFIG_PROFILE;
    parser->entry.target = known != NULL ? known : config_add_profile(parser->config, name, parser->error);
    return parser->entry.target != NULL;
}

static bool open_tenant(struct parser *parser, const char *name)
{
    struct config *config = parser->config;
    if (!config->has_tenants)
        tenant_release(config->tenants[--config->tenant_count]);
    config->has_tenants = true;
    parser->entry.section = CONFIG_TENANT;
    if ((parser->entry.target = config_add_tenant(config, name, parser->error)) == NULL)
        return false;
    set_quotas(parser->entry.target);
    return true;
}

static bool open_secret(struct parser *parser, const char *name)
{
    struct config *config = parser->config;
    struct config_secret *secrets = reallocarray(config->secrets, config->secret_count + 1, sizeof *secrets);
    if (secrets == NULL)
        return error_no_memory(parser->error);
    config->secrets = secrets;
    struct config_secret *secret = parser->entry.target = &secrets[config->secret_count++];
    *secret = (struct config_secret){0};
    parser->entry.section = CONFIG_SECRET;
    return config_values_add(&secret->keys[SECRET_NAME], name, parser->entry.origin, parser->error);
}

static bool close_section(struct parser *parser)
{
    const struct tenant *tenant = parser->entry.section == CONFIG_TENANT ? parser->entry.target : NULL;
    string_list_free(&parser->seen_keys);
    if (tenant == NULL || tenant->token_hashes.count > 0 || tenant->uids.count > 0 || tenant->is_anonymous)
        return true;
    parser->line_number = parser->section_line;
    return error_set(parser->error, ERROR_BAD_INPUT,
                     "nobody could be the tenant '%s': give it token_sha256, uid or anonymous", tenant->name);
}

static bool open_section(struct parser *parser, const char *header)
{
    char kind[16] = "", name[CONFIG_MAX_NAME + 2] = "";
    int end = 0; /* stays 0 unless the bracket is reached */
    if (sscanf(header, "[ %15[" NAME_CHARACTERS "] ] %n", kind, &end) == 1 && end == 0)
        (void)sscanf(header, "[ %*s %65[" NAME_CHARACTERS "] ] %n", name, &end);
    size_t length = strlen(name);
    bool closed = end > 0 && strchr(";#", header[end]) != NULL;
    bool is_server = strcmp(kind, "server") == 0 && length == 0;
    bool is_named =
        (strcmp(kind, "profile") == 0 || strcmp(kind, "tenant") == 0 || strcmp(kind, "secret") == 0) &&
        length > 0 && length <= CONFIG_MAX_NAME;
    if (!close_section(parser))
        return false;
    if (!closed || !(is_server || is_named))
        return error_set(
            parser->error, ERROR_BAD_INPUT,
            "a section is [server], [profile NAME], [tenant NAME] or [secret NAME], where NAME is "
            "1 to %d letters, digits, '_', '.' and '-'",
            CONFIG_MAX_NAME);

    char section[sizeof kind + sizeof name];
    snprintf(section, sizeof section, "%s%s%s", kind, is_named ? " " : "", name);
    if (string_list_has(&parser->seen_sections, section))
        return error_set(parser->error, ERROR_BAD_INPUT, "[%s] is given twice", section);
    if (!string_list_add(&parser->seen_sections, bytes_of_string(section), parser->error))
        return false;
    parser->section_line = parser->line_number;
    if (is_named)
        return kind[0] == 'p'   ? open_profile(parser, name)
               : kind[0] == 't' ? open_tenant(parser, name)
                                : open_secret(parser, name);
    parser->entry.section = CONFIG_SERVER;
    parser->entry.target = parser->config;
    return true;
}

static bool share_credential(const struct tenant *a, const struct tenant *b)
{
    for (size_t i = 0; i < a->token_hashes.count; i++)
        if (string_list_has(&b->token_hashes, a->token_hashes.items[i]))
            return true;
    for (size_t i = 0; i < a->uids.count; i++)
        if (string_list_has(&b->uids, a->uids.items[i]))
            return true;
    return a->is_anonymous && b->is_anonymous;
}

static bool take_entry(struct parser *parser)
{
    const struct config_entry *entry = &parser->entry;
    if (entry->target == NULL)
        return error_set(parser->error, ERROR_BAD_INPUT, "'%s' comes before any section", entry->key);
    if (!config_key_repeats(entry) && string_list_has(&parser->seen_keys, entry->key))
        return error_set(parser->error, ERROR_BAD_INPUT, "'%s' is given twice", entry->key);
    if (!config_key_apply(entry, parser->error) ||
        !string_list_add(&parser->seen_keys, bytes_of_string(entry->key), parser->error))
        return false;
    struct config *config = parser->config;
    if (entry->section == CONFIG_SERVER)
        config->server_digest +=
            XXH64(entry->value, strlen(entry->value), XXH64(entry->key, strlen(entry->key), 0));
    for (size_t i = 0; entry->section == CONFIG_TENANT && config->tenants[i] != entry->target; i++)
        if (share_credential(config->tenants[i], entry->target))
            return error_set(parser->error, ERROR_BAD_INPUT, "the tenant '%s' has the same '%s'",
                             config->tenants[i]->name, entry->key);
    return true;
}

static char *trim(char *text)
{
    text += strspn(text, SPACES);
    for (size_t size = strlen(text); size > 0 && strchr(SPACES, text[size - 1]) != NULL; size--)
        text[size - 1] = '\0';
    return text;
}

/* KEY = VALUE or KEY: VALUE. A ';' after white space starts a comment. */
static bool read_entry(struct parser *parser, char *text)
{
    char *end = strchrnul(text + 1, ';');
    while (*end != '\0' && strchr(SPACES, end[-1]) == NULL)
        end = strchrnul(end + 1, ';');
    *end = '\0';
    char *value = text;
    parser->entry.key = trim(strsep(&value, "=:"));
    if (value == NULL)
        return error_set(parser->error, ERROR_BAD_INPUT, "expected KEY = VALUE, a [section] or a comment");
    parser->entry.value = trim(value);
    return take_entry(parser);
}

static bool read_line(struct parser *parser, char *line, size_t length)
{
    if (strlen(line) != length)
        return error_set(parser->error, ERROR_BAD_INPUT,
                         "the line has a NUL byte; save the file as UTF-8, not UTF-16");
    bool has_mark = parser->line_number == 1 && strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0;
    char *text = trim(line + (has_mark ? strlen(BYTE_ORDER_MARK) : 0));
    if (strchr(text, '\r') != NULL)
        return error_set(parser->error, ERROR_BAD_INPUT, "lines must end with LF or CRLF, not CR alone");
    if (text[0] == '\0' || text[0] == ';' || text[0] == '#')
        return true;
    if (text[0] == '[')
        return open_section(parser, text);
    if (strlen(text) > MAX_ENTRY_SIZE)
        return error_set(parser->error, ERROR_BAD_INPUT, "the line is longer than %d bytes", MAX_ENTRY_SIZE);
    return read_entry(parser, text);
}

static bool parse(struct parser *parser, FILE *file, const char *path)
{
    /* It is large enough that getline leaves no copy of an entry behind. */
    size_t capacity = 2 * MAX_ENTRY_SIZE;
    AUTO_FREE char *line = malloc(capacity);
    bool valid = true;
    for (ssize_t length; valid && (length = getline(&line, &capacity, file)) >= 0;) {
        snprintf(parser->origin, sizeof parser->origin, "%s:%d", path, ++parser->line_number);
        valid = read_line(parser, line, (size_t)length);
        explicit_bzero(line, capacity);
    }
    if (valid && !feof(file))
        return error_errno(parser->error, ERROR_BAD_INPUT, "cannot read '%s'", path);
    if (valid && close_section(parser))
        return config_link_profiles(parser->config, parser->error);
    if (parser->error->code != ERROR_NO_MEMORY)
        parser->error->code = ERROR_BAD_INPUT;
    return error_prefix(parser->error, "%s:%d", path, parser->line_number);
}

bool config_file_read(struct config *config, const char *path, struct error *error)
{
    struct parser parser = {.config = config, .entry.origin = parser.origin, .error = error};
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return error_errno(error, ERROR_BAD_INPUT, "cannot read '%s'", path);
    /* A pipe has no folder. */
    AUTO_FREE char *resolved = realpath(path, NULL);
    AUTO_FREE char *working = getcwd(NULL, 0);
    parser.entry.folder = resolved != NULL ? dirname(resolved) : working != NULL ? working : "";
    /* A line may hold a password, which the supervisor must not inherit. */
    char block[BUFSIZ];
    setvbuf(file, block, _IOFBF, sizeof block);
    bool parsed = parse(&parser, file, path);
    fclose(file);
    explicit_bzero(block, sizeof block);
    string_list_free(&parser.seen_sections);
    string_list_free(&parser.seen_keys);
    return parsed;
}
