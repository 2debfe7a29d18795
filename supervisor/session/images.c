#include "supervisor/session/images.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "supervisor/thread/thread.h"

/* Of the memory budget, or of the host's memory where there is none. */
#define BUDGET_SHARE 4
#define HOST_SHARE 8
/* The host's memory says little of a container's. */
#define MAX_HOST_SHARE (2 * GIB)
/* Of the limit on open files, half of which sandboxes may take. */
#define DESCRIPTOR_SHARE 8
/* How far back a rewind or a fork can find an image. */
#define MAX_IMAGES_OF_SESSION 16
/* Forks share layers, so those do not bound the images. */
#define MAX_IMAGES_OF_TENANT 4096
/* Closing a layer frees its pages, which for this many takes about two milliseconds. */
#define SLOW_TO_CLOSE (16 * MIB)

static bool read_profile(const struct profile *profile, enum exact_mode *mode)
{
    *mode = EXACT_AUTO;
    return profile->exact == NULL || exact_mode_parse(bytes_of_string(profile->exact), mode);
}

enum exact_mode images_mode_for(const struct settings *settings)
{
    enum exact_mode mode = settings->exact;
    if (mode == EXACT_UNSET)
        read_profile(settings->profile, &mode);
    return mode;
}

enum exact_mode images_mode_of(const struct session *session)
{
    return images_mode_for(&session->settings);
}

bool images_check_modes(const struct config *config, struct error *error)
{
    enum exact_mode mode;
    for (size_t i = 0; i < config->profile_count; i++)
        if (!read_profile(config->profiles[i], &mode))
            return error_set(error, ERROR_USAGE, "'exact' must be auto, always or never, not '%s'",
                             config->profiles[i]->exact);
    return true;
}

void images_init(struct service *service)
{
    const struct config *config = service->config;
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    uint64_t host_memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t of_host = host_memory / HOST_SHARE < MAX_HOST_SHARE ? host_memory / HOST_SHARE : MAX_HOST_SHARE;
    uint64_t usual = config->memory_budget != 0 ? config->memory_budget / BUDGET_SHARE : of_host;
    service->image_budget[IMAGE_BYTES] = config->image_budget != 0 ? config->image_budget : usual;
    service->image_budget[IMAGE_LAYERS] = files.rlim_cur / DESCRIPTOR_SHARE;
}

static void charge(struct tenant_state *owner, enum image_resource resource, uint64_t amount)
{
    owner->image_use[resource] += amount;
    owner->service->image_use[resource] += amount;
}

static void *close_layer(void *layer)
{
    close_fd(&((struct layer *)layer)->fd);
    free(layer);
    return NULL;
}

static void release(struct layer *layer)
{
    if (layer == NULL || --layer->holders > 0)
        return;
    charge(layer->owner, IMAGE_BYTES, -layer->size);
    charge(layer->owner, IMAGE_LAYERS, -UINT64_C(1));
    pthread_t closer;
    if (layer->size >= SLOW_TO_CLOSE && thread_start(&closer, close_layer, layer) == 0)
        pthread_detach(closer);
    else
        close_layer(layer);
}

struct layer *layer_hold(struct layer *layer)
{
    if (layer != NULL)
        layer->holders++;
    return layer;
}

void layers_release(struct image_layers *layers)
{
    release(take_pointer(&layers->base));
    release(take_pointer(&layers->top));
}

/* A worker chooses how many chunks its snapshot has, so an image's record can outweigh its layers. */
static uint64_t record_size(const struct manifest *manifest)
{
    return sizeof(struct image) +
           manifest->chunks.count * (sizeof *manifest->chunks.ids + sizeof *manifest->sizes);
}

static void drop(struct tenant_state *owner, struct image *image)
{
    TAILQ_REMOVE(&owner->images, image, link);
    owner->image_count--;
    charge(owner, IMAGE_BYTES, -record_size(&image->manifest));
    layers_release(&image->layers);
    manifest_free(&image->manifest);
    free(image);
}

/* A session's newest image is worth more than any that only a rewind could use. */
static void drop_least_useful(struct tenant_state *owner)
{
    struct image *image = TAILQ_FIRST(&owner->images);
    while (image != NULL && !image->is_superseded)
        image = TAILQ_NEXT(image, link);
    drop(owner, image != NULL ? image : TAILQ_FIRST(&owner->images));
}

/* The tenant that holds the most gives way. None gives way to one that holds more. */
static bool make_room(struct tenant_state *owner, enum image_resource resource, uint64_t amount,
                      struct error *error)
{
    struct service *service = owner->service;
    while (service->image_use[resource] + amount > service->image_budget[resource]) {
        struct tenant_state *largest = owner;
        struct tenant_state *other;
        TAILQ_FOREACH (other, &service->tenants, link) {
            if (other->image_count > 0 && other->image_use[resource] > largest->image_use[resource])
                largest = other;
        }
        if (largest->image_count == 0 || amount > service->image_budget[resource])
            return error_set(error, ERROR_LIMIT, "%s",
                             resource == IMAGE_BYTES ? "the server has no room for it (image_budget)"
                                                     : "the server has no descriptor to spare for it");
        drop_least_useful(largest);
    }
    return true;
}

bool images_borrow(struct tenant_state *owner, uint64_t size, struct error *error)
{
    if (!make_room(owner, IMAGE_BYTES, size, error))
        return false;
    charge(owner, IMAGE_BYTES, size);
    return true;
}

void images_give_back(struct tenant_state *owner, uint64_t size)
{
    charge(owner, IMAGE_BYTES, -size);
}

struct layer *layer_create(struct tenant_state *owner, struct error *error)
{
    AUTO_FREE struct layer *layer =
        make_room(owner, IMAGE_LAYERS, 1, error) ? allocate(sizeof *layer, error) : NULL;
    if (layer == NULL)
        return NULL;
    *layer = (struct layer){.owner = owner,
                            .fd = memfd_create(OPERATION_LAYER_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING),
                            .holders = 1,
                            .serial = ++owner->service->last_serial};
    if (layer->fd < 0) {
        error_errno(error, ERROR_LIMIT, "cannot create a file for it");
        return NULL;
    }
    charge(owner, IMAGE_LAYERS, 1);
    return take_pointer(&layer);
}

bool layer_append(struct layer *layer, struct bytes data, struct error *error)
{
    if (!make_room(layer->owner, IMAGE_BYTES, data.size, error))
        return false;
    layer->size += data.size;
    charge(layer->owner, IMAGE_BYTES, data.size);
    return write(layer->fd, data.data, data.size) == (ssize_t)data.size ||
           error_errno(error, ERROR_LIMIT, "cannot write it");
}

bool layer_seal(struct layer *layer, struct error *error)
{
    struct stat status;
    if (fcntl(layer->fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) != 0 ||
        fstat(layer->fd, &status) != 0)
        return error_errno(error, ERROR_INTERNAL, "cannot seal it");
    layer->sealed_at = status.st_ctim;
    return true;
}

static void *copy_of(const void *data, size_t size)
{
    void *copy = data != NULL ? malloc(size) : NULL;
    return copy != NULL ? memcpy(copy, data, size) : NULL;
}

static bool is_of(const struct image *image, const struct session *session)
{
    return strcmp(image->session, session->name) == 0;
}

/* Makes way for a new image of the session. */
static void supersede(const struct session *session)
{
    struct tenant_state *owner = session->owner;
    struct image *image, *oldest = NULL;
    size_t count = 0;
    TAILQ_FOREACH (image, &owner->images, link) {
        if (!is_of(image, session))
            continue;
        image->is_superseded = true;
        if (count++ == 0)
            oldest = image;
    }
    if (count >= MAX_IMAGES_OF_SESSION)
        drop(owner, oldest);
    else if (owner->image_count >= MAX_IMAGES_OF_TENANT)
        drop_least_useful(owner);
}

bool images_add(const struct session *session, struct image_layers layers, struct error *error)
{
    const struct manifest *manifest = &session->manifest;
    size_t count = manifest->chunks.count;
    if (!make_room(session->owner, IMAGE_BYTES, record_size(manifest), error))
        return false;
    AUTO_FREE int64_t *ids = copy_of(manifest->chunks.ids, count * sizeof *ids);
    struct image *image = ids != NULL ? malloc(sizeof *image) : NULL;
    if (image == NULL)
        return error_no_memory(error);
    *image = (struct image){.session_id = session->lease.session_id,
                            .restore_cost = session->restore_cost,
                            .footprint = session_footprint(session),
                            .manifest = *manifest,
                            .shape = settings_shape(&session->settings),
                            .template = monitor_template(session->worker),
                            .layers = {layer_hold(layers.base), layer_hold(layers.top)}};
    memcpy(image->session, session->name, sizeof image->session);
    image->manifest.chunks.ids = take_pointer(&ids);
    image->manifest.sizes = copy_of(manifest->sizes, count * sizeof *manifest->sizes);
    supersede(session);
    TAILQ_INSERT_TAIL(&session->owner->images, image, link);
    session->owner->image_count++;
    charge(session->owner, IMAGE_BYTES, record_size(manifest));
    return true;
}

static bool is_same_snapshot(const struct manifest *a, const struct manifest *b)
{
    return a->hash_seed == b->hash_seed && a->size == b->size &&
           bytes_equal(bytes_of(a->chunks.ids, a->chunks.count * sizeof *a->chunks.ids),
                       bytes_of(b->chunks.ids, b->chunks.count * sizeof *b->chunks.ids));
}

struct image *images_find(const struct session *session, struct image_origin origin)
{
    struct image *image;
    TAILQ_FOREACH_REVERSE (image, &session->owner->images, image_list, link)
        if (image->manifest.generation == origin.generation && image->session_id == origin.session_id &&
            is_same_snapshot(&image->manifest, &session->manifest) &&
            settings_have_shape(&session->settings, image->shape))
            return image;
    return NULL;
}

void images_note_failure(struct session *session, const struct error *cause)
{
    struct error *told = &session->imaging.last_failure;
    if (images_mode_of(session) == EXACT_ALWAYS && strcmp(told->message, cause->message) != 0)
        session->report.lacks_image = true;
    *told = *cause;
}

void images_use(struct session *session, struct image *image)
{
    const struct manifest *manifest = &image->manifest;
    session->manifest.sizes = copy_of(manifest->sizes, manifest->chunks.count * sizeof *manifest->sizes);
    TAILQ_REMOVE(&session->owner->images, image, link);
    TAILQ_INSERT_TAIL(&session->owner->images, image, link);
    if (is_of(image, session) && image->manifest.generation == session->manifest.generation)
        return;
    /* Making room may drop the image, so this must hold its layers. */
    struct image_layers layers = {layer_hold(image->layers.base), layer_hold(image->layers.top)};
    struct error error;
    if (!images_add(session, layers, &error))
        images_note_failure(session, &error);
    layers_release(&layers);
}

struct layer *images_base_of(const struct session *session)
{
    struct image *image;
    TAILQ_FOREACH_REVERSE (image, &session->owner->images, image_list, link)
        if (image->layers.base->serial == session->imaging.base_serial)
            return image->layers.base;
    return NULL;
}

/* Drops each `image` of the tenant's for which the condition holds. */
#define DROP_WHERE(owner, condition)                                                                \
    for (struct image *image = TAILQ_FIRST(&(owner)->images), *next; image != NULL; image = next) { \
        next = TAILQ_NEXT(image, link);                                                             \
        if (condition)                                                                              \
            drop(owner, image);                                                                     \
    }

void images_drop_layers(struct tenant_state *owner, struct image_layers layers)
{
    DROP_WHERE(owner, image->layers.base == layers.base && image->layers.top == layers.top)
}

void images_drop_session(const struct session *session)
{
    DROP_WHERE(session->owner, is_of(image, session))
}

static bool is_of_pool(const struct image *image, const struct profile *profile, uint32_t hash_seed)
{
    return image->shape.profile == profile && image->manifest.hash_seed == hash_seed;
}

void images_drop_outdated(const struct session *session)
{
    int64_t template = monitor_template(session->worker);
    DROP_WHERE(session->owner, is_of_pool(image, session->settings.profile, session->manifest.hash_seed) &&
                                   template > image->template)
}

void images_drop_pool(struct tenant_state *owner, const struct profile *profile, uint32_t hash_seed)
{
    DROP_WHERE(owner, is_of_pool(image, profile, hash_seed))
}

void images_drop_all(struct tenant_state *owner)
{
    DROP_WHERE(owner, true)
}

/* Seals do not cover extended attributes, in which a worker could leave memory that no budget counts. */
static void drop_if_marked(const struct layer *layer)
{
    struct stat status;
    if (layer == NULL ||
        (fstat(layer->fd, &status) == 0 && status.st_ctim.tv_sec == layer->sealed_at.tv_sec &&
         status.st_ctim.tv_nsec == layer->sealed_at.tv_nsec))
        return;
    DROP_WHERE(layer->owner, image->layers.base == layer || image->layers.top == layer)
}

void images_release_mapped(struct session *session)
{
    drop_if_marked(session->imaging.mapped.base);
    drop_if_marked(session->imaging.mapped.top);
    layers_release(&session->imaging.mapped);
}
