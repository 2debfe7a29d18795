/*
 * The page images that the supervisor holds (docs/images.md). An image belongs to one generation of a
 * session, and to any fork or rewind that copies it. It is one or two layers: sealed files in memory, which a
 * worker wrote and whose bytes mean nothing here. Any image may be dropped at any time, since the store has
 * the snapshot.
 */
#ifndef SUPERVISOR_SESSION_IMAGES_H
#define SUPERVISOR_SESSION_IMAGES_H

#include "supervisor/session/session.h"

/* It is counted against the budget for as long as an image, or a worker that maps it, holds it. */
struct layer {
    struct tenant_state *owner;
    int fd;
    uint64_t size;
    struct timespec sealed_at; /* its ctime */
    unsigned holders;
    bool omits_files; /* the image that ends with it needs them restored first */
    uint64_t serial;  /* unique in the service */
};

struct image {
    TAILQ_ENTRY(image) link; /* in its tenant's list, least recently used first */
    char session[SESSION_NAME_SIZE];
    int64_t session_id;
    bool is_superseded; /* its session has a later one */
    struct restore_cost restore_cost;
    uint64_t footprint;         /* of the worker that it was made in */
    struct manifest manifest;   /* of its generation, with the sizes that its worker may reuse chunks by */
    struct sandbox_shape shape; /* of the sandbox that it was made in */
    int64_t template;           /* of that sandbox */
    struct image_layers layers;
};

/* Sets the budget. */
void images_init(struct service *service);
/* The profiles' `exact`. */
MUST_CHECK bool images_check_modes(const struct config *config, struct error *error);
/* The session's own, or else its profile's. The second is for one that is held. */
enum exact_mode images_mode_for(const struct settings *settings);
enum exact_mode images_mode_of(const struct session *session);

/* Each of these two makes room by dropping images, and fails with ERROR_LIMIT if that is not enough. */
MUST_CHECK struct layer *layer_create(struct tenant_state *owner, struct error *error);
MUST_CHECK bool layer_append(struct layer *layer, struct bytes data, struct error *error);
/* From then on nobody can change its bytes, whatever descriptor of it they have. */
MUST_CHECK bool layer_seal(struct layer *layer, struct error *error);
/* Takes memory for something else out of the budget, in the same way. */
MUST_CHECK bool images_borrow(struct tenant_state *owner, uint64_t size, struct error *error);
void images_give_back(struct tenant_state *owner, uint64_t size);
/* Returns its argument, which may be NULL. */
struct layer *layer_hold(struct layer *layer);
void layers_release(struct image_layers *layers);
/* The session's worker has been ended, and needs the layers that it was replayed from no longer. */
void images_release_mapped(struct session *session);

/* Keeps layers that the caller holds as the image of the session's generation. It may drop others. */
MUST_CHECK bool images_add(const struct session *session, struct image_layers layers, struct error *error);
/* Whoever asked for `always` is told why there is none, once for each new reason. */
void images_note_failure(struct session *session, const struct error *cause);
/* The image that was made of `origin`, if it holds the session's generation and fits its settings; or NULL.
 */
struct image *images_find(const struct session *session, struct image_origin origin);
/* After a replay of it: gives the session what was known of its snapshot, and makes it the image of that
 * generation too. `image` may have been dropped by the time it returns.
 */
void images_use(struct session *session, struct image *image);
/* The base that the session's worker last made or was replayed from, if an image still has it; or NULL. */
struct layer *images_base_of(const struct session *session);

/* Each drops the tenant's images that match. */
void images_drop_layers(struct tenant_state *owner, struct image_layers layers);
void images_drop_session(const struct session *session);
void images_drop_pool(struct tenant_state *owner, const struct profile *profile, uint32_t hash_seed);
void images_drop_all(struct tenant_state *owner);
/* Those of the templates that this session's worker's has replaced. */
void images_drop_outdated(const struct session *session);

#endif
