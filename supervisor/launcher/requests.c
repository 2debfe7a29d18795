/* The table of protocol.h: each request, the checks that it must pass, and what answers it. */
#include <inttypes.h>
#include <sys/mman.h>

#include "policy/protocol/frame.h"
#include "policy/protocol/wire.h"
#include "supervisor/config/transfer.h"
#include "supervisor/launcher/internal.h"
#include "supervisor/launcher/remedy.h"

/* A pool takes a template, which no budget counts. A tenant needs one for each profile and hash seed in use.
 */
#define MAX_POOLS 16
#define MAX_OPERATOR_POOLS 256
/* `max_workers` is the supervisor's to keep exactly. This leaves room for the short-lived workers beside
 * those. */
#define SANDBOXES_PER_WORKER 4

struct question {
    struct launcher_state *launcher;
    msgpack_object fields;
    int64_t id;
    bool is_call;
    struct wire_map reply;
    struct control_fds reply_fds;
};

static struct bytes text_of(const struct question *question, const char *key)
{
    return unpack_data(unpack_get(question->fields, key));
}

static int64_t number_of(const struct question *question, const char *key)
{
    return unpack_int(unpack_get(question->fields, key), -1);
}

static bool flag_of(const struct question *question, const char *key)
{
    return unpack_bool(unpack_get(question->fields, key));
}

static struct tenant *find_tenant(const struct question *question, const struct config *config,
                                  struct error *error)
{
    struct tenant *tenant = config_find_tenant(config, text_of(question, "tenant"));
    if (tenant == NULL)
        (void)error_set(error, ERROR_FORBIDDEN, "the launcher knows no such tenant");
    return tenant;
}

static struct spare_pool *find_pool(const struct question *question, int64_t id, struct error *error)
{
    struct spare_pool *pool;
    LIST_FOREACH (pool, &question->launcher->machine->pools, entry)
        if (pool->id == id)
            return pool;
    (void)error_set(error, ERROR_FORBIDDEN, "the launcher has no pool %" PRId64, id);
    return NULL;
}

static struct launch *find_launch(const struct question *question, struct error *error)
{
    struct launch *launch;
    LIST_FOREACH (launch, &question->launcher->machine->requested, requested_entry)
        if (launch->id == question->id)
            return launch;
    (void)error_set(error, ERROR_FORBIDDEN, "the launcher has no sandbox %" PRId64, question->id);
    return NULL;
}

static struct base *find_base(const struct question *question, int64_t id, struct error *error)
{
    struct base *base;
    LIST_FOREACH (base, &question->launcher->machine->bases, entry)
        if (base->id == id)
            return base;
    (void)error_set(error, ERROR_FORBIDDEN, "the launcher has no base %" PRId64, id);
    return NULL;
}

static bool answer_open(struct question *question, struct error *error)
{
    struct launcher_state *launcher = question->launcher;
    const struct config *config = launcher->config;
    int64_t tier = number_of(question, "tier");
    if (launcher->machine != NULL)
        return error_set(error, ERROR_FORBIDDEN, "the launcher is open already");
    if (config->tries_every_tier ? tier < 0 || tier >= TIER_COUNT : tier != config->tier)
        return error_set(error, ERROR_FORBIDDEN, "the operator did not choose that tier");
    question->reply_fds = (struct control_fds){{-1}, 1};
    struct machine *machine = launcher->machine =
        machine_open(launcher, (enum tier)tier, &question->reply_fds.items[0], error);
    if (machine == NULL)
        return false;
    const struct hierarchy *memory = machine->cgroups.controllers[CONTROLLER_MEMORY];
    struct wire_map *reply = &question->reply;
    wire_add_int(reply, "max_sandboxes", (int64_t)machine->max_requested);
    wire_add_bool(reply, "has_uids", machine->uids.count > 0);
    wire_add_bool(reply, "has_freezer", machine->has_freezer);
    wire_add_bool(reply, "has_watchdog", machine->has_watchdog);
    wire_add_bool(reply, "has_bases", machine->has_bases);
    wire_add_int(reply, "cgroup_version",
                 !cgroups_can_cap(&machine->cgroups) ? 0
                 : memory->is_unified                ? 2
                                                     : 1);
    wire_add_string(reply, "obstacle", machine->cgroups.obstacle);
    wire_add_string(reply, "remedy", remedy_for_tier(machine->tier).text);
    return true;
}

static bool answer_close(struct question *question, struct error *error)
{
    (void)error;
    machine_close(take_pointer(&question->launcher->machine));
    return true;
}

static bool answer_create_pool(struct question *question, struct error *error)
{
    struct launcher_state *launcher = question->launcher;
    struct machine *machine = launcher->machine;
    struct tenant *tenant =
        find_tenant(question, flag_of(question, "is_trial") ? &launcher->other : launcher->config, error);
    if (tenant == NULL)
        return false;
    const struct profile *profile = tenant_find_profile(tenant, text_of(question, "profile"));
    if (profile == NULL)
        return error_set(error, ERROR_FORBIDDEN, "the tenant has no such profile");
    int64_t seed = number_of(question, "seed");
    if (question->id <= 0 || find_pool(question, question->id, error) != NULL || seed < 0 ||
        seed > UINT32_MAX)
        return error_set(error, ERROR_BAD_MESSAGE, "a pool needs a new id, and a seed of 32 bits");
    unsigned count = 0;
    const struct spare_pool *pool;
    LIST_FOREACH (pool, &machine->pools, entry)
        count += tenant_is(pool->tenant, tenant);
    if (count >= (tenant->is_operator ? MAX_OPERATOR_POOLS : MAX_POOLS * tenant->profile_count))
        return error_set(error, ERROR_OVERLOADED,
                         "sessions with %u different hash seeds are open, which is the most; close some",
                         count);
    return spare_pool_create(machine, question->id, tenant, profile, (uint32_t)seed, error);
}

static bool answer_free_pool(struct question *question, struct error *error)
{
    struct spare_pool *pool = find_pool(question, question->id, error);
    if (pool == NULL)
        return false;
    if (pool->requested_count > 0)
        return error_set(error, ERROR_FORBIDDEN, "the pool still has sandboxes");
    spare_pool_free(pool);
    return true;
}

static bool answer_locate(struct question *question, struct error *error)
{
    struct tenant *tenant = find_tenant(question, question->launcher->config, error);
    return tenant != NULL &&
           search_paths_locate(question->launcher->config, tenant, flag_of(question, "is_data"),
                               text_of(question, "path"), &question->reply_fds, error);
}

static bool read_search_paths(const struct question *question, const struct tenant *tenant,
                              struct launch_extras *extras, struct error *error)
{
    bool is_data = flag_of(question, "is_data");
    msgpack_object array = unpack_get(question->fields, "search_paths");
    if (array.type == MSGPACK_OBJECT_ARRAY && array.via.array.size > LAUNCHER_MAX_SEARCH_PATHS)
        return error_set(error, ERROR_BAD_PARAMS, "there can be at most %d search paths",
                         LAUNCHER_MAX_SEARCH_PATHS);
    bool is_read = unpack_strings(&extras->search_paths, array, error);
    extras->is_discovery = !is_data && extras->search_paths.count > 0;
    return is_read &&
           search_paths_check(question->launcher->config, tenant, is_data, &extras->search_paths, error);
}

static bool read_limits(const struct question *question, const struct spare_pool *pool, struct limits *limits,
                        struct error *error)
{
    struct limits ceiling = *limits = pool->profile->limits;
    if (!limits_unpack(limits, unpack_get(question->fields, "limits"), error))
        return false;
    /* A discovery worker has an allowance of its own, however small a session's is. */
    if (limits->memory == DISCOVERY_MEMORY)
        ceiling.memory = DISCOVERY_MEMORY;
    return pool->tenant->is_operator || limits_check_within(limits, &ceiling, error);
}

static bool check_room(const struct machine *machine, const struct tenant *tenant, struct error *error)
{
    if (machine->requested_count >= machine->max_requested)
        return error_set(error, ERROR_OVERLOADED,
                         "%" PRIu64 " workers are alive, which is all that the limit on open files allows",
                         machine->requested_count);
    uint64_t count = 0;
    const struct spare_pool *pool;
    LIST_FOREACH (pool, &machine->pools, entry)
        count += tenant_is(pool->tenant, tenant) ? pool->requested_count : 0;
    return tenant->max_workers == 0 || count / SANDBOXES_PER_WORKER < tenant->max_workers ||
           error_set(error, ERROR_OVERLOADED, "the tenant has far more workers than its max_workers");
}

static bool read_base(const struct question *question, const struct tenant *tenant,
                      struct launch_extras *extras, struct error *error)
{
    int64_t id = number_of(question, "base");
    extras->fills_base = flag_of(question, "fills_base");
    if (id <= 0 && !extras->fills_base)
        return true;
    if (!question->launcher->machine->has_bases || (id > 0 && extras->fills_base) ||
        extras->search_paths.count > 0)
        return error_set(error, ERROR_FORBIDDEN, "that sandbox can neither fill a base nor start from one");
    extras->base = id > 0 ? find_base(question, id, error) : NULL;
    return extras->fills_base || (extras->base != NULL && tenant_is(extras->base->tenant, tenant)) ||
           error_set(error, ERROR_FORBIDDEN, "the tenant has no base %" PRId64, id);
}

static bool answer_start(struct question *question, struct error *error)
{
    const struct machine *machine = question->launcher->machine;
    int64_t use = unpack_int(unpack_get(question->fields, "use"), USE_ONCE);
    if (question->id <= 0 || find_launch(question, error) != NULL ||
        find_base(question, question->id, error) != NULL || use < 0 || use >= USE_COUNT)
        return error_set(error, ERROR_BAD_MESSAGE, "a sandbox needs a new id, and a known use");
    struct spare_pool *pool = find_pool(question, number_of(question, "pool"), error);
    if (pool == NULL)
        return false;
    /* One that has been removed still needs workers, to save its sessions. */
    const struct tenant *tenant = config_find_tenant(machine->config, bytes_of_string(pool->tenant->name));
    tenant = tenant != NULL ? tenant : pool->tenant;
    struct limits limits;
    struct launch_extras extras = {0};
    bool is_started = check_room(machine, tenant, error) && read_limits(question, pool, &limits, error) &&
                      read_search_paths(question, tenant, &extras, error) &&
                      read_base(question, tenant, &extras, error) &&
                      spare_pool_request(pool, question->id, (enum sandbox_use)use, &limits, &extras, error);
    string_list_free(&extras.search_paths);
    return is_started;
}

static bool answer_interrupt(struct question *question, struct error *error)
{
    const struct launch *launch = find_launch(question, error);
    if (launch != NULL)
        launch_signal(launch, question->is_call ? FRAME_INTERRUPT_SIGNAL : FRAME_TRACEBACK_SIGNAL);
    return launch != NULL;
}

static bool answer_release(struct question *question, struct error *error)
{
    struct launch *launch = find_launch(question, error);
    if (launch != NULL)
        spare_pool_release(launch->pool, launch);
    return launch != NULL;
}

static bool answer_keep_base(struct question *question, struct error *error)
{
    struct launch *launch = find_launch(question, error);
    return launch != NULL && base_keep(launch, error) && answer_release(question, error);
}

static bool answer_drop_base(struct question *question, struct error *error)
{
    struct base *base = find_base(question, question->id, error);
    if (base != NULL)
        base_drop(base);
    return base != NULL;
}

static bool answer_start_proxy(struct question *question, struct error *error)
{
    return proxy_start(question->launcher->machine, &question->reply_fds, error);
}

static bool answer_read_config(struct question *question, struct error *error)
{
    struct launcher_state *launcher = question->launcher;
    const struct config *config = launcher->config;
    config_free(&launcher->other);
    if (config->read_again == NULL)
        return error_set(error, ERROR_USAGE, "the server was started without --config");
    if (!config->read_again(config, &launcher->other, error) ||
        !machine_prepare_profiles(launcher->machine, &launcher->other, error)) {
        config_free(&launcher->other);
        return false;
    }
    /* It may be larger than any message. */
    AUTO_BUFFER struct buffer packed = {0};
    config_pack(&packed, &launcher->other);
    int copy = memfd_create("configuration", MFD_CLOEXEC);
    question->reply_fds = (struct control_fds){{copy}, 1};
    return (!packed.failed && write(copy, packed.data, packed.size) == (ssize_t)packed.size) ||
           error_errno(error, ERROR_OVERLOADED, "cannot copy the configuration");
}

static bool answer_swap_config(struct question *question, struct error *error)
{
    struct launcher_state *launcher = question->launcher;
    if (launcher->other.tenant_count == 0)
        return error_set(error, ERROR_FORBIDDEN, "the launcher has no other configuration");
    config_swap(launcher->config, &launcher->other);
    wire_add_bool(&question->reply, "is_proxy_outdated", proxy_is_outdated(launcher->machine));
    return true;
}

static bool answer_open_file(struct question *question, struct error *error)
{
    int fd = outputs_open(question->launcher, text_of(question, "name"), error);
    question->reply_fds = (struct control_fds){{fd}, 1};
    return fd >= 0;
}

static bool answer_commit_file(struct question *question, struct error *error)
{
    return outputs_commit(question->launcher, text_of(question, "name"), error);
}

static bool answer_remove_file(struct question *question, struct error *error)
{
    return outputs_remove(question->launcher, text_of(question, "name"), error);
}

static const struct request_row {
    bool (*answer)(struct question *question, struct error *error);
    bool is_call;    /* it gets a reply; otherwise only a refusal is told, as an event */
    bool needs_open; /* it is refused before OPEN */
} table[] = {
    [LAUNCHER_OPEN] = {answer_open, .is_call = true},
    [LAUNCHER_CLOSE] = {answer_close, .is_call = true},
    [LAUNCHER_CREATE_POOL] = {answer_create_pool, .is_call = true, .needs_open = true},
    [LAUNCHER_LOCATE] = {answer_locate, .is_call = true},
    [LAUNCHER_OPEN_FILE] = {answer_open_file, .is_call = true},
    [LAUNCHER_COMMIT_FILE] = {answer_commit_file, .is_call = true},
    [LAUNCHER_REMOVE_FILE] = {answer_remove_file, .is_call = true},
    [LAUNCHER_STOP_CODE] = {answer_interrupt, .is_call = true, .needs_open = true},
    [LAUNCHER_KEEP_BASE] = {answer_keep_base, .is_call = true, .needs_open = true},
    [LAUNCHER_START_PROXY] = {answer_start_proxy, .is_call = true, .needs_open = true},
    [LAUNCHER_READ_CONFIG] = {answer_read_config, .is_call = true, .needs_open = true},
    [LAUNCHER_SWAP_CONFIG] = {answer_swap_config, .is_call = true, .needs_open = true},
    [LAUNCHER_DROP_BASE] = {answer_drop_base, .needs_open = true},
    [LAUNCHER_START] = {answer_start, .needs_open = true},
    [LAUNCHER_INTERRUPT] = {answer_interrupt, .needs_open = true},
    [LAUNCHER_RELEASE] = {answer_release, .needs_open = true},
    [LAUNCHER_FREE_POOL] = {answer_free_pool, .needs_open = true},
};

static bool check_and_answer(const struct request_row *row, const struct control_message *message,
                             struct question *question, struct error *error)
{
    if (row == NULL || message->fds.count > 0)
        return error_set(error, ERROR_BAD_MESSAGE, "the launcher takes no such request");
    if (row->needs_open && question->launcher->machine == NULL)
        return error_set(error, ERROR_FORBIDDEN, "the launcher is not open");
    return row->answer(question, error);
}

static bool send_refusal(int socket, int64_t id, const struct error *refusal)
{
    uint8_t room[LAUNCHER_MAX_ANSWER];
    struct buffer body = {.data = room, .capacity = sizeof room};
    struct wire_map map = wire_begin_map(&body);
    struct error unused;
    wire_add_int(&map, "id", id);
    wire_add_string(&map, "code", error_code_name(refusal->code));
    wire_add_string(&map, "message", refusal->message);
    return control_send(socket, LAUNCHER_REFUSED, &body, NULL, &unused);
}

bool requests_answer_next(struct launcher_state *launcher)
{
    AUTO_CONTROL_MESSAGE struct control_message message = {0};
    enum control_progress progress = control_receive(launcher->socket, &message);
    if (progress != CONTROL_RECEIVED)
        return progress == CONTROL_NOTHING_YET;

    const struct request_row *row =
        message.kind < COUNT_OF(table) && table[message.kind].answer != NULL ? &table[message.kind] : NULL;
    AUTO_BUFFER struct buffer reply = {0};
    struct question question = {.launcher = launcher,
                                .fields = message.body.data,
                                .is_call = row == NULL || row->is_call,
                                .reply = wire_begin_map(&reply)};
    question.id = number_of(&question, "id");
    struct error error;
    bool is_done = check_and_answer(row, &message, &question, &error);
    AUTO_CONTROL_FDS struct control_fds reply_fds = question.reply_fds;

    if (question.is_call)
        return is_done ? control_send(launcher->socket, LAUNCHER_DONE, &reply, &reply_fds, &error)
                       : send_refusal(launcher->socket, question.id, &error);
    /* This is lost if the socket is full, as a queue of refusals would have no bound. */
    if (!is_done && launcher->machine != NULL)
        send_refusal(launcher->machine->events, question.id, &error);
    return true;
}

void requests_finish(struct launcher_state *launcher)
{
    outputs_discard_all(launcher);
    machine_close(take_pointer(&launcher->machine));
}
