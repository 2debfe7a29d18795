/*
 * The bases that the supervisor has the launcher keep (docs/workspaces.md). A base holds the files of one
 * generation. A sandbox that starts from it copies only the files that differ. It serves the session whose
 * files it holds, and that session's later forks. Any may be dropped at any time, since the store has the
 * files.
 */
#ifndef SUPERVISOR_SESSION_BASES_H
#define SUPERVISOR_SESSION_BASES_H

#include "supervisor/session/session.h"

struct kept_base {
    TAILQ_ENTRY(kept_base) link; /* in its tenant's list, least recently used first, until it is dropped */
    struct tenant_state *owner;
    const struct profile *profile; /* which decided its folders */
    int64_t number;                /* the launcher's; 0 once it is dropped */
    uint64_t memory;
    unsigned workers; /* that were started from it, and keep its memory in use */
    struct buffer
        users; /* of struct image_origin: each session that it may serve, and from which generation */
    struct buffer chunks; /* the ids and sizes of its files' chunks, in the order of the ids */
};

/* Whether this session's sandboxes can start from bases. */
bool bases_are_possible(const struct session *session);
/* Whether one could be kept for the session's generation. */
bool bases_have_room_for(const struct session *session);
/*
 * Keeps what `filler` has restored of the session's generation, whose chunks have these `sizes`. `copied` is
 * the generation that it is a copy of, if any.
 */
void bases_keep(const struct session *session, struct image_origin copied, struct monitor *filler,
                uint64_t memory, const uint32_t *sizes);
/* One for the session's next worker, to be given back with base_release; or NULL. */
MUST_CHECK struct kept_base *bases_take(const struct session *session, struct image_origin copied);
/* NULL is allowed. */
void bases_release(struct kept_base *base);
/* Starts a worker like the session's ahead of need, as forks come in series. A tenant has one such at a time.
 */
void bases_start_spare(const struct session *session);
/* That worker, if it would do for this session and base; or NULL. */
MUST_CHECK struct monitor *bases_take_spare(const struct session *session, const struct kept_base *base);
/* Fills in the sizes that are 0. False if the base, which may be NULL, lacks one of those chunks. */
bool bases_complete_sizes(const struct kept_base *base, struct store_chunks chunks, uint32_t *sizes);

/* Only for one that the caller has taken. */
void bases_drop(struct kept_base *base);
/* Drops those that served only this session. */
void bases_leave(struct tenant_state *owner, int64_t session_id);
void bases_drop_all(struct tenant_state *owner);

#endif
