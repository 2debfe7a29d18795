/* The certificates that sessions are to trust. They serve until a reload, as each later proxy has the same
 * CA. */
#ifndef SUPERVISOR_SESSION_CERTIFICATES_H
#define SUPERVISOR_SESSION_CERTIFICATES_H

#include <sys/queue.h>

#include "supervisor/config/config.h"
#include "supervisor/sandbox/proxy_link.h"

/* All zeros is empty. */
SLIST_HEAD(certificate_list, certificates);

/* Asks the proxy for those that each profile needs, and waits. A failure leaves the list as it was. */
MUST_CHECK bool certificates_renew(struct certificate_list *kept, struct proxy_link *link,
                                   const struct config *config, struct error *error);
/* A file that stays the list's; or -1. */
int certificates_find(const struct certificate_list *list, const struct profile *profile);
void certificates_free(struct certificate_list *list);

#endif
