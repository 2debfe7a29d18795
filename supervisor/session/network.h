/*
 * Joins sessions to the proxy, and keeps their accounts.
 *
 * A session's worker listens on its own loopback, and sends the socket up before it runs any code. The
 * supervisor only watches that socket. At the first connection it ATTACHes it to the proxy, and the
 * connection waits meanwhile. So a session that uses no network costs the proxy nothing, and when a proxy
 * dies, watching again is all there is to do.
 */
#ifndef SUPERVISOR_SESSION_NETWORK_H
#define SUPERVISOR_SESSION_NETWORK_H

#include "supervisor/session/session.h"

/*
 * Only if a profile of `config` allows a host. A server's proxy is ready when this returns. For a reload it
 * is called again, once the launcher has that configuration, and a failure leaves the certificates as they
 * were.
 */
MUST_CHECK bool network_open(struct service *service, const struct config *config, bool is_proxy_outdated,
                             struct error *error);
/* After every session is let go. */
void network_close(struct service *service);

/* Its worker is then never one that is reused. */
static inline bool network_is_offered(const struct session *session)
{
    return profile_has_network(session->settings.profile) && !session->settings.is_offline &&
           session->settings.use == USE_ONCE;
}

/* For a new worker, before its first exchange. One that will replay an image gets its variables from that. */
MUST_CHECK bool network_join(struct session *session, bool will_replay, struct error *error);
/* Before a session that may have a worker takes these settings. If they differ, its connections end. */
void network_narrow(struct session *session, const struct narrowing *narrowing);
/* Has the tenant's meter count what it has sent and received, without waiting for a result. */
void network_collect(const struct session *session);
/* The operator's rules for it have changed, so its connections end. */
void network_reconsider(struct session *session);
/* Its worker has ended. What it did is kept for the next result. */
void network_leave(struct session *session);
/* Then the session is let go. If it `may_wake`, what no result has told yet is kept for that. */
void network_forget(struct session *session, bool may_wake);

/* Adds the account to a finished Result. If that, or an `open`, has to wait for the proxy, it is false, and
 * the request is continued later. */
MUST_CHECK bool network_finish_result(struct request *request);
/* Its client has the answer. Otherwise the next result gives the same rows. */
void network_note_told(const struct request *request);

#endif
