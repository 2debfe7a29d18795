/*
 * What the operator decides, from the command line and the configuration file. It outlives the service.
 *
 * A reload replaces its profiles, tenants and secrets. No profile or tenant changes once it has been read,
 * and each lives for as long as it has a user, so that a worker or a thread can go on with the one that it
 * has.
 */
#ifndef SUPERVISOR_CONFIG_CONFIG_H
#define SUPERVISOR_CONFIG_CONFIG_H

#include <sys/types.h>

#include "policy/common/string_list.h"
#include "policy/protocol/limits.h"
#include "policy/protocol/proxy.h"
#include "policy/protocol/tier.h"

/* What a key was given, unparsed. network_config_check judges it later, when there is no privilege to abuse.
 */
struct config_values {
    struct string_list texts;
    struct string_list origins; /* of each: FILE:LINE, or an option's name */
};

#define CONFIG_MAX_NAME 64

enum network_key {
    NETWORK_ALLOW,
    NETWORK_DENY,
    NETWORK_INDEX,
    NETWORK_UPSTREAM,
    NETWORK_CA_FILE,
    NETWORK_KEY_COUNT
};

enum secret_key {
    SECRET_NAME,
    SECRET_FILE,
    SECRET_HOST,
    SECRET_PATH,
    SECRET_KEY_COUNT
};

struct config_secret {
    struct config_values keys[SECRET_KEY_COUNT];
};

/* What a template is started with. Paths are absolute. */
struct profile {
    _Atomic unsigned users;
    char *name;
    char *venv;                     /* or NULL */
    struct string_list preloads;    /* module names */
    struct string_list rules;       /* modules that add snapshot rules for a library's types */
    struct string_list ro_binds;    /* host paths that sessions may read */
    struct string_list writable;    /* further folders that each session has for itself */
    struct string_list environment; /* NAME=value */
    char *exact;                    /* when to keep page images, as the operator wrote it; or NULL */
    struct limits limits;
    bool tracks_writes, reuses_sandboxes;
    bool is_on_disk;        /* `workspace = disk`: a session's files do not count as its memory */
    bool names_generations; /* that limit is the operator's choice, not the default */
    struct config_values network[NETWORK_KEY_COUNT];
    struct proxy_limits network_limits;
    bool has_route; /* it has an upstream_proxy or a ca_file */
};

struct tenant {
    _Atomic unsigned users;
    char *name;                         /* its key in the store */
    size_t number;                      /* small, and the same for that name across reloads */
    struct tenant *earlier;             /* that it replaced, and is a user of; or NULL */
    struct config_values profile_names; /* as the file gave them; none stands for "default" */
    struct profile **profiles;          /* those, each of which it is a user of */
    size_t profile_count;
    const struct profile *profile; /* the first, for whatever names none */
    bool is_operator;              /* may raise limits, as the one who started cellkeep */
    /* Both are real paths by the time of the fork. */
    struct string_list search_roots; /* where it may search */
    struct string_list data_roots;   /* under which a session's own ro_bind may lie */
    struct config_values secrets;    /* their names */
    /* How a server knows it. */
    struct string_list token_hashes; /* SHA-256, in lower-case hex */
    struct string_list uids;         /* in decimal */
    bool is_anonymous;               /* serves those who bring no token */
    /* Quotas; 0 for none. */
    uint64_t max_connections; /* on the socket */
    uint64_t max_sessions;    /* stored */
    uint64_t max_storage;     /* bytes in the store */
    uint64_t max_workers;     /* alive at once */
    uint64_t max_running;     /* requests being served at once */
    uint64_t max_queued;      /* requests waiting */
};

/* Whom the supervisor becomes. */
struct user {
    char *name; /* or NULL for nobody in particular */
    char *home;
    uid_t uid;
    gid_t gid;
};

enum output_kind {
    OUTPUT_PRIVATE,  /* written under another name with mode 0600, and renamed once it is whole */
    OUTPUT_REPORT,   /* likewise, but with the mode of the file that it replaces, or the usual one */
    OUTPUT_JOURNAL,  /* appended to, and perhaps removed */
    OUTPUT_TEMPORARY /* made before the fork, and only ever removed */
};

/* A file that the launcher makes or removes for the supervisor. */
struct output_file {
    char *name; /* as the operator gave it, and as the supervisor asks for it */
    char *path;
    enum output_kind kind;
};

#define CONFIG_MAX_OUTPUTS 4

struct config {
    struct user user;
    char *store;         /* a folder or a postgresql:// URL; NULL if every session is temporary */
    char *unused_store;  /* where a command that keeps nothing would have had it, so that it can be hidden; or
                            NULL */
    char *workspace_dir; /* the host's folder for workspaces on disk; or NULL for the default */
    bool durable;        /* each commit reaches the disk before its reply */
    enum tier tier;
    bool require_cgroups;   /* refuse to serve with only rlimits and a watchdog */
    bool one_shot;          /* one command, then exit: keep no worker ready and import nothing ahead */
    unsigned ready_workers; /* for each template */
    unsigned grade_jobs;    /* samples graded at once, for each tenant; 0 for twice the cores */
    /* 0 for no limit. */
    uint64_t memory_budget;    /* bytes, for all live workers */
    uint64_t max_running;      /* requests being served at once, for all tenants */
    double idle_timeout;       /* seconds until an idle session is saved and its worker ended */
    double session_ttl;        /* seconds until an unused session is deleted */
    uint64_t image_budget;     /* bytes, for all page images; 0 for a share of the memory */
    struct profile **profiles; /* the first is "default" */
    size_t profile_count;
    struct tenant **tenants; /* one at least */
    size_t tenant_count;
    struct config_secret *secrets;
    size_t secret_count;

    /* What else the launcher lets the supervisor ask for. */
    bool tries_every_tier;           /* for `doctor` */
    bool operator_searches_anywhere; /* and not only under its search roots and data roots */
    struct output_file outputs[CONFIG_MAX_OUTPUTS];
    size_t output_count;

    /* For `serve`. */
    bool has_tenants;         /* the file named some; otherwise the one tenant needs no token */
    char *socket;             /* a path, or NULL */
    char *http;               /* HOST:PORT, or NULL */
    struct string_list hosts; /* names by which an anonymous tenant may reach it */
    bool allow_no_cgroups;
    double grace;           /* seconds that runs get to finish after SIGTERM */
    double client_timeout;  /* seconds that a client gets to send a request or take a reply */
    uint64_t server_digest; /* of the file's [server] section, which a reload does not apply */
    /* For the launcher: fills a new config as this one was filled. NULL if there is no file to read. */
    bool (*read_again)(const struct config *config, struct config *fresh, struct error *error);
};

/* The defaults: one profile, and one tenant called "default" who is the operator. */
MUST_CHECK bool config_init(struct config *config, struct error *error);
void config_free(struct config *config);
/* Each adds one with the defaults, or returns NULL. The tenant has no profile and no quota. */
MUST_CHECK struct profile *config_add_profile(struct config *config, const char *name, struct error *error);
MUST_CHECK struct tenant *config_add_tenant(struct config *config, const char *name, struct error *error);
/* Gives each tenant that has none yet the profiles that it names. */
MUST_CHECK bool config_link_profiles(struct config *config, struct error *error);
/* Exchanges what a reload replaces. */
void config_swap(struct config *config, struct config *other);
/* Each returns NULL if there is none. An empty name stands for the tenant's first profile. */
struct profile *config_find_profile(const struct config *config, struct bytes name);
struct tenant *config_find_tenant(const struct config *config, struct bytes name);
struct profile *tenant_find_profile(const struct tenant *tenant, struct bytes name);
/* Each is freed with its last user. NULL is allowed. */
void profile_release(struct profile *profile);
void tenant_release(struct tenant *tenant);

static inline struct profile *profile_hold(struct profile *profile)
{
    profile->users++;
    return profile;
}

static inline struct tenant *tenant_hold(struct tenant *tenant)
{
    tenant->users++;
    return tenant;
}

/* Whether a store is a database server's, and not a folder. */
bool config_is_url(const char *store);
/* A file that will be replaced or removed is found now, through any links. */
MUST_CHECK bool config_add_output(struct config *config, const char *name, enum output_kind kind,
                                  struct error *error);
/* Fails, naming both, if a writable folder overlaps another folder of a session's. */
MUST_CHECK bool profile_check_writable(const struct profile *profile, struct error *error);
/* Before the fork, as the supervisor may not be able to follow a path that sessions are shown. */
MUST_CHECK bool config_check_secrets_hidden(const struct config *config, struct error *error);
/* As limits_parse, for a limit that the operator names. */
MUST_CHECK bool profile_set_limit(struct profile *profile, const char *name, const char *text,
                                  struct error *error);

MUST_CHECK bool config_values_add(struct config_values *values, const char *text, const char *origin,
                                  struct error *error);

/* For a key that does not repeat: an option comes after the file, and overrides it. NULL if there is none. */
static inline char *config_last(const struct string_list *list)
{
    return list->count > 0 ? list->items[list->count - 1] : NULL;
}

static inline bool profile_has_network(const struct profile *profile)
{
    return profile->network[NETWORK_ALLOW].texts.count + profile->network[NETWORK_INDEX].texts.count > 0;
}

/* Its way out through the proxy. Most share one, so that a reload can add them and keep the same proxy. */
#define CONFIG_PLAIN_ROUTE "*"

static inline const char *profile_route(const struct profile *profile)
{
    return profile->has_route ? profile->name : CONFIG_PLAIN_ROUTE;
}

static inline bool config_has_network(const struct config *config)
{
    bool has_any = false;
    for (size_t i = 0; i < config->profile_count; i++)
        has_any |= profile_has_network(config->profiles[i]);
    return has_any;
}

#endif
