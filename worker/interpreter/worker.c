/* A worker's first steps once it is confined, up to its first frame. */
#include "worker/embed.h"

#include "policy/protocol/wire.h"
#include "worker/environment.h"
#include "worker/folders.h"
#include "worker/interpreter/interpreter.h"

/* With no mount namespace, the variables that name folders must point into the session's own. */
static bool relocate_environment(const struct control_setup *setup, const char *folder, struct error *error)
{
    char cache[PATH_MAX], matplotlib[PATH_MAX];
    snprintf(cache, sizeof cache, "%s/cache", folder);
    snprintf(matplotlib, sizeof matplotlib, "%s/matplotlib", cache);
    AUTO_DECREF PyObject *done = embed_call("_cellkeep.packages", "set_environment", "(y)", cache);
    if (done == NULL)
        return embed_fail(error, ERROR_WORKER_FAILED);
    return environment_update(setup, "HOME", folder_paths[FOLDER_TMP], error) &&
           environment_update(setup, "TMPDIR", folder_paths[FOLDER_TMP], error) &&
           environment_update(setup, "XDG_CACHE_HOME", cache, error) &&
           environment_update(setup, "MPLCONFIGDIR", matplotlib, error);
}

/* Frees the body. */
static bool send_first_frame(struct channel *channel, enum frame_kind kind, struct buffer *body)
{
    struct error unheard;
    bool is_sent = !body->failed && channel_send(channel, kind, buffer_bytes(body), &unheard);
    buffer_free(body);
    return is_sent;
}

_Noreturn void interpreter_refuse(int channel, const struct error *error)
{
    struct buffer body = {0};
    wire_put_error(&body, error);
    send_first_frame(&(struct channel){.fd = channel}, FRAME_REFUSAL, &body);
    _exit(1);
}

_Noreturn void interpreter_run(const struct interpreter_worker *worker)
{
    struct channel channel = {.fd = worker->channel};
    struct error error;
    if (worker->folder != NULL && !relocate_environment(worker->setup, worker->folder, &error))
        interpreter_refuse(channel.fd, &error);
    if (!interpreter_after_fork(&channel, worker->tracking, &error))
        interpreter_refuse(channel.fd, &error);
    if (worker->is_spare)
        interpreter_prefault();
    struct buffer body = {0};
    wire_put_map(&body, 0);
    if (!send_first_frame(&channel, FRAME_READY, &body))
        _exit(1);
    interpreter_serve(&channel);
}
