/*
 * The supervisor's end of its socket to cellkeep-proxy (policy/protocol/proxy.h). A proxy is started when
 * there is a question for one. One that stays silent for too long counts as dead, and the launcher ends it.
 */
#ifndef SUPERVISOR_SANDBOX_PROXY_LINK_H
#define SUPERVISOR_SANDBOX_PROXY_LINK_H

#include <event2/event.h>

#include "policy/protocol/control.h"
#include "policy/protocol/proxy.h"

struct proxy_link;

struct proxy_answer {
    const struct control_message *done; /* or NULL */
    const struct error *refusal;        /* or NULL. With neither, the proxy died first. */
};

typedef void proxy_answered(void *asker, const struct proxy_answer *answer);

/* These and the answers come only from the loop, or from proxy_link_wait. */
struct proxy_link_events {
    void (*logged)(void *context, struct bytes line);
    /* It had started, and has forgotten every session. */
    void (*died)(void *context);
};

/* Once the launcher is open. `events` may be NULL. */
MUST_CHECK struct proxy_link *proxy_link_create(struct event_base *loop,
                                                const struct proxy_link_events *events, void *context,
                                                struct error *error);
/* Waits for the answers that are due. NULL is allowed. */
void proxy_link_free(struct proxy_link *link);

/* Starts a proxy now, in place of any other. Waits until it is ready, and from then on replaces one that
 * dies. */
MUST_CHECK bool proxy_link_keep_running(struct proxy_link *link, struct error *error);
/* From now on, one that dies is replaced only when there is a question for it. */
void proxy_link_let_rest(struct proxy_link *link);
/* Takes `body`, and sends a duplicate of `fd` unless that is -1. After success, `answered` follows. */
MUST_CHECK bool proxy_link_ask(struct proxy_link *link, enum proxy_kind kind, struct buffer *body, int fd,
                               proxy_answered *answered, void *asker, struct error *error);
/* Holds up the loop until each question has been answered. */
void proxy_link_wait(struct proxy_link *link);

#endif
