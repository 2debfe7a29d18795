/* When a session's worker is asked for a page image, and the taking of one. */
#ifndef SUPERVISOR_SESSION_IMAGING_H
#define SUPERVISOR_SESSION_IMAGING_H

#include "supervisor/session/session.h"

/* Each tells whether the session's worker should now make an image. `saved` is its reply to the save. */
MUST_CHECK bool imaging_note_commit(struct request *request, struct bytes saved);
bool imaging_is_due_for_fork(const struct session *session);
/*
 * For a request that has room. `done` follows, perhaps at once, whether or not there is an image then. The
 * worker may have ended meanwhile, which loses nothing, as its state is saved.
 */
void imaging_start(struct request *request, void (*done)(void *context), void *context);

#endif
