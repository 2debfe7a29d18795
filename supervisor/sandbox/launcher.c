/* The launcher and its pools, as the supervisor sees them. */
#include <stdio.h>

#include "policy/protocol/wire.h"
#include "supervisor/sandbox/internal.h"
#include "supervisor/thread/loop.h"

_Static_assert(SANDBOX_DESCRIPTORS == LAUNCHER_MAX_SANDBOX_FDS,
               "admission counts what the launcher hands over");

/* One event at a time, as its owner may free anything. */
static void on_event(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct launcher *launcher = argument;
    struct launcher_answer event;
    enum control_progress progress = launcher_receive(fd, &event);
    if (progress == CONTROL_CLOSED) {
        event_del(launcher->events_readable);
        while (!LIST_EMPTY(&launcher->sandboxes))
            sandbox_handle_launcher_end(LIST_FIRST(&launcher->sandboxes));
    } else if (progress == CONTROL_RECEIVED) {
        /* None is found if it was released while the event was on its way. */
        int64_t id = wire_int(wire_get(event.message.packed, "id"), 0);
        struct sandbox *sandbox = LIST_FIRST(&launcher->sandboxes);
        while (sandbox != NULL && sandbox->id != id)
            sandbox = LIST_NEXT(sandbox, entry);
        if (sandbox != NULL)
            sandbox_handle_event(sandbox, &event.message);
    }
    control_fds_close(&event.message.fds);
}

static void read_description(struct launcher *launcher, struct bytes reply)
{
    launcher->max_sandboxes = (uint64_t)wire_int(wire_get(reply, "max_sandboxes"), 0);
    launcher->has_uids = wire_bool(wire_get(reply, "has_uids"), false);
    launcher->has_freezer = wire_bool(wire_get(reply, "has_freezer"), false);
    launcher->has_watchdog = wire_bool(wire_get(reply, "has_watchdog"), false);
    launcher->has_bases = wire_bool(wire_get(reply, "has_bases"), false);
    launcher->cgroup_version = (int)wire_int(wire_get(reply, "cgroup_version"), 0);
    snprintf(launcher->obstacle, sizeof launcher->obstacle, "%.*s",
             BYTES_FORMAT(wire_text(wire_get(reply, "obstacle"))));
    snprintf(launcher->remedy, sizeof launcher->remedy, "%.*s",
             BYTES_FORMAT(wire_text(wire_get(reply, "remedy"))));
}

struct launcher *launcher_open_tier(struct event_base *loop, enum tier tier, struct error *error)
{
    AUTO_FREE struct launcher *launcher = malloc(sizeof *launcher);
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = wire_begin_map(&fields);
    wire_add_int(&map, "tier", tier);
    fields.failed |= launcher == NULL;
    struct launcher_answer reply;
    if (!launcher_call(LAUNCHER_OPEN, &fields, &reply, error) || launcher == NULL)
        return NULL;
    *launcher = (struct launcher){.loop = loop, .tier = tier};
    read_description(launcher, reply.message.packed);
    launcher->events = launcher_take_fd(&reply, error);
    if (launcher->events >= 0 && loop_watch(&launcher->events_readable, loop, launcher->events,
                                            EV_READ | EV_PERSIST, on_event, launcher, error))
        return take_pointer(&launcher);
    launcher_close(take_pointer(&launcher));
    return NULL;
}

struct launcher *launcher_open(struct event_base *loop, const struct config *config, struct error *error)
{
    struct launcher *launcher = launcher_open_tier(loop, config->tier, error);
    if (launcher != NULL && launcher->cgroup_version == 0)
        fprintf(stderr,
                "cellkeep: warning: no cgroup to use (%s), so rlimits and a watchdog enforce the limits; "
                "see `cellkeep doctor`\n",
                launcher->obstacle);
    return launcher;
}

/* The launcher's own bound would take all of the supervisor's descriptors. Spares take none of them. */
uint64_t launcher_max_sandboxes(const struct launcher *launcher, bool with_listeners)
{
    uint64_t most =
        launcher->max_sandboxes * SANDBOX_DESCRIPTORS / (SANDBOX_DESCRIPTORS + with_listeners) / 2;
    return most > 2 ? most : 2;
}

bool launcher_has_bases(const struct launcher *launcher)
{
    return launcher->has_bases;
}

void launcher_drop_base(struct launcher *launcher, int64_t base)
{
    (void)launcher;
    launcher_send_id(LAUNCHER_DROP_BASE, base);
}

void launcher_close(struct launcher *launcher)
{
    if (launcher == NULL)
        return;
    loop_free_event(&launcher->events_readable);
    close_fd(&launcher->events);
    free(launcher);
    struct launcher_answer reply;
    struct error unused;
    (void)!launcher_call(LAUNCHER_CLOSE, NULL, &reply, &unused);
}

struct pool *pool_create(struct launcher *launcher, const struct pool_spec *spec, struct error *error)
{
    AUTO_FREE struct pool *pool = allocate(sizeof *pool, error);
    if (pool == NULL)
        return NULL;
    *pool =
        (struct pool){launcher, ++launcher->last_id, spec->profile->is_on_disk, .users = 1, .cpu = spec->cpu};
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = wire_begin_map(&fields);
    wire_add_int(&map, "id", pool->id);
    wire_add_string(&map, "tenant", spec->tenant->name);
    wire_add_string(&map, "profile", spec->profile->name);
    wire_add_int(&map, "seed", spec->hash_seed);
    wire_add_bool(&map, "is_trial", spec->is_trial);
    struct launcher_answer reply;
    return launcher_call(LAUNCHER_CREATE_POOL, &fields, &reply, error) ? take_pointer(&pool) : NULL;
}

void pool_free(struct pool *pool)
{
    if (pool == NULL || --pool->users > 0)
        return;
    launcher_send_id(LAUNCHER_FREE_POOL, pool->id);
    free(pool);
}
