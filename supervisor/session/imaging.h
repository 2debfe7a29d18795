/* When a session's worker is asked for a page image, and the taking of one. */
#ifndef SUPERVISOR_SESSION_IMAGING_H
#define SUPERVISOR_SESSION_IMAGING_H

#include "supervisor/session/session.h"

enum imaging_occasion {
    IMAGING_AFTER_COMMIT,
    IMAGING_BEFORE_FORK
};

/* Whether the session's generation lacks an image that its worker could make now, and that is worth making.
 */
bool imaging_is_due(const struct session *session, enum imaging_occasion occasion);
/*
 * For a request that has room. `done` follows, perhaps at once, whether or not there is an image then. The
 * worker may have ended meanwhile, which loses nothing, as its state is saved.
 */
void imaging_start(struct request *request, void (*done)(void *context), void *context);

#endif
