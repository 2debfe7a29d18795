#include "supervisor/session/certificates.h"

#include <fcntl.h>
#include <stdio.h>

/* A sealed file, for the sessions on one route that need one. */
struct certificates {
    SLIST_ENTRY(certificates) link;
    char route[CONFIG_MAX_NAME + 1];
    int file;
};

int certificates_find(const struct certificate_list *list, const struct profile *profile)
{
    const struct certificates *known;
    SLIST_FOREACH(known, list, link)
    if (strcmp(known->route, profile_route(profile)) == 0)
        return known->file;
    return -1;
}

static void take_certificates(void *asker, const struct proxy_answer *answer)
{
    if (answer->done != NULL && answer->done->fds.count == 1)
        *(int *)asker = fcntl(answer->done->fds.items[0], F_DUPFD_CLOEXEC, 0);
}

void certificates_free(struct certificate_list *list)
{
    for (struct certificates *known; (known = SLIST_FIRST(list)) != NULL; free(known)) {
        SLIST_REMOVE_HEAD(list, link);
        close_fd(&known->file);
    }
}

static bool fetch_certificates(struct proxy_link *link, const struct profile *profile,
                               struct certificate_list *list, struct error *error)
{
    struct certificates *added = allocate(sizeof *added, error);
    if (added == NULL)
        return false;
    added->file = -1;
    snprintf(added->route, sizeof added->route, "%s", profile_route(profile));
    SLIST_INSERT_HEAD(list, added, link);
    struct buffer body = {0};
    struct wire_map map = wire_begin_map(&body);
    wire_add_string(&map, "route", added->route);
    if (!proxy_link_ask(link, PROXY_TRUST, &body, -1, take_certificates, &added->file, error))
        return false;
    proxy_link_wait(link);
    return added->file >= 0 ||
           error_set(error, ERROR_WORKER_FAILED, "the proxy gave no certificates for the profile '%s'",
                     profile->name);
}

bool certificates_renew(struct certificate_list *kept, struct proxy_link *link, const struct config *config,
                        struct error *error)
{
    __attribute__((cleanup(certificates_free))) struct certificate_list list = {0};
    for (size_t i = 0; i < config->profile_count; i++) {
        const struct profile *profile = config->profiles[i];
        if (profile_has_network(profile) &&
            config->secret_count + profile->network[NETWORK_CA_FILE].texts.count > 0 &&
            certificates_find(&list, profile) < 0 && !fetch_certificates(link, profile, &list, error))
            return false;
    }
    struct certificate_list before = *kept;
    *kept = list;
    list = before;
    return true;
}
