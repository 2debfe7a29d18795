#include "supervisor/store/libpq.h"

#include <dlfcn.h>
#include <stdio.h>

#define LIBPQ_SYMBOL(name) {"PQ" #name, offsetof(struct libpq, name)},
static const struct {
    const char *name;
    size_t offset;
} symbols[] = {LIBPQ_FUNCTIONS(LIBPQ_SYMBOL)};

bool libpq_load(struct libpq *pq, struct error *error)
{
    void *library = dlopen("libpq.so.5", RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        void *function = library != NULL ? dlsym(library, symbols[i].name) : NULL;
        if (function == NULL)
            return error_set(error, ERROR_STORE_UNAVAILABLE,
                             "a PostgreSQL store needs libpq 14 or later (the package libpq5): %s",
                             dlerror());
        memcpy((char *)pq + symbols[i].offset, &function, sizeof function);
    }
    return true;
}

static const char *option(const PQconninfoOption *options, const char *keyword)
{
    for (; options->keyword != NULL; options++)
        if (strcmp(options->keyword, keyword) == 0 && options->val != NULL)
            return options->val;
    return "";
}

/* An @ or / in a password, unescaped, moves the rest of it into fields that messages show. */
static bool hides_password(const PQconninfoOption *options)
{
    const char *port = option(options, "port");
    return strchr(option(options, "host"), '@') == NULL && strchr(option(options, "dbname"), '@') == NULL &&
           port[strspn(port, "0123456789,")] == '\0';
}

bool libpq_describe(const struct libpq *pq, const char *url, char *name, size_t size, struct error *error)
{
    bool ours = strstr(url, "postgresql://") == url || strstr(url, "postgres://") == url;
    PQconninfoOption *options = ours ? pq->conninfoParse(url, NULL) : NULL;
    bool valid = options != NULL && hides_password(options);
    if (valid) {
        const char *user = option(options, "user"), *port = option(options, "port");
        snprintf(name, size, "postgresql://%s%s%s%s%s/%s", user, *user != '\0' ? "@" : "",
                 option(options, "host"), *port != '\0' ? ":" : "", port, option(options, "dbname"));
    }
    pq->conninfoFree(options);
    return valid ||
           error_set(error, ERROR_USAGE,
                     "the store's URL is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
                     "?OPTION=VALUE with libpq's options, and percent-encode any @ / ? or %% in a part");
}
