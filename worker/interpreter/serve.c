/* The worker's main loop: one request, then its reply. */
#include "worker/interpreter/interpreter.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>

#include "policy/protocol/operations.h"
#include "worker/compare/compare.h"
#include "worker/grade/grade.h"
#include "worker/image/image.h"
#include "worker/interpreter/module.h"
#include "worker/interpreter/network.h"
#include "worker/interpreter/serve.h"
#include "worker/interpreter/strays.h"
#include "worker/runtime/host.h"
#include "worker/runtime/plain.h"
#include "worker/runtime/run.h"
#include "worker/runtime/source.h"
#include "worker/runtime/stack.h"
#include "worker/runtime/streams.h"
#include "worker/snapshot/snapshot.h"

/* One large reply should not stay in an idle session's memory. */
#define LARGEST_KEPT_REPLY (64 * KIB)

/* The sanitizer build also holds each reply to the table. The supervisor never relies on that. */
#ifdef __SANITIZE_ADDRESS__
#define CHECKS_REPLIES true
#else
#define CHECKS_REPLIES false
#endif

#define TRANSFERS "_cellkeep.archives.transfers"

/* Each is served in C, or by the function of its name in a module, which maps the request to the reply. */
static const struct {
    operation *serve;
    const char *module;
    bool starts_code;     /* or prepares to, which a suspended run does not allow */
    bool keeps_transfers; /* any other ends those of folders, though a save ends only an upload */
} handlers[OP_COUNT] = {
    [OP_RUN] = {.serve = run_code, .starts_code = true},
    [OP_CALL] = {.serve = run_call, .starts_code = true},
    [OP_RESUME] = {.serve = run_resume},
    [OP_EXEC] = {.serve = run_command, .starts_code = true},
    [OP_START] = {.serve = run_job},
    [OP_WRITE_FILE] = {.module = "_cellkeep.files"},
    [OP_READ_FILE] = {.module = "_cellkeep.files", .keeps_transfers = true},
    [OP_LIST_FILES] = {.module = "_cellkeep.files", .keeps_transfers = true},
    [OP_REMOVE_FILE] = {.module = "_cellkeep.files"},
    [OP_STAT_FILE] = {.module = "_cellkeep.files", .keeps_transfers = true},
    [OP_MAKE_FOLDER] = {.module = "_cellkeep.files"},
    [OP_MOVE_FILE] = {.module = "_cellkeep.files"},
    [OP_UNPACK_PIECE] = {.module = TRANSFERS, .keeps_transfers = true},
    [OP_WRITE_FOLDER] = {.module = TRANSFERS, .keeps_transfers = true},
    [OP_READ_FOLDER] = {.module = TRANSFERS, .keeps_transfers = true},
    [OP_SAVE] = {.serve = snapshot_save},
    [OP_RESTORE] = {.serve = snapshot_restore},
    [OP_INSPECT] = {.serve = snapshot_inspect},
    [OP_DIFF] = {.serve = compare_diff},
    [OP_MERGE] = {.serve = compare_merge},
    [OP_IMAGE] = {.serve = image_save},
    [OP_BASE] = {.serve = image_take_base},
    [OP_REPLAY] = {.serve = image_replay},
    [OP_CHECK] = {.serve = grade_check},
    [OP_ATTEMPT] = {.serve = grade_attempt},
    [OP_SCRIPT] = {.serve = grade_script},
    [OP_RESOLVE] = {.module = "_cellkeep.discovery.survey"},
    [OP_SURVEY] = {.module = "_cellkeep.discovery.survey"},
    [OP_SEND] = {.module = "_cellkeep.discovery.survey"},
    [OP_COMPARE] = {.module = "_cellkeep.discovery.stage", .starts_code = true},
    [OP_STAGE] = {.module = "_cellkeep.discovery.stage"},
    [OP_GATHER] = {.module = "_cellkeep.discovery.folders"},
};

static struct channel *served;
/* Of the request under way. It is a copy, as an operation may receive other frames. */
static struct buffer save_request;

static void leave_channel(void)
{
    close_fd(&served->fd);
    host_disown();
    stack_watch(false);
}

static bool serve_in_python(enum operation_id id, struct bytes request, struct buffer *reply,
                            struct error *error)
{
    AUTO_DECREF PyObject *fields = plain_unpack(request);
    if (fields == NULL)
        return embed_fail(error, ERROR_BAD_PARAMS);
    AUTO_DECREF PyObject *answer = embed_call_clean(handlers[id].module, operations[id].name, "(O)", fields);
    if (answer == NULL)
        return embed_fail(error, PyErr_ExceptionMatches(PyExc_MemoryError) ? ERROR_LIMIT : ERROR_INTERNAL);
    return plain_pack(reply, answer, PLAIN_MAX_SIZE) || embed_fail(error, ERROR_TOO_LARGE);
}

static bool fits_table(enum operation_id id, const struct buffer *reply)
{
    struct bytes values[SCHEMA_MAX_FIELDS];
    struct error error;
    return schema_check(operations[id].reply, buffer_bytes(reply), values, &error) ||
           error.code == ERROR_TOO_LARGE;
}

/* So that no code, snapshot or image ever meets half a folder. */
static bool settle_transfers(enum operation_id id, struct error *error)
{
    static bool may_have_any;
    may_have_any |= id == OP_UNPACK_PIECE || id == OP_READ_FOLDER;
    if (!may_have_any || handlers[id].keeps_transfers)
        return true;
    may_have_any = id == OP_SAVE || id == OP_IMAGE;
    const char *function = id == OP_SAVE ? "before_save" : id == OP_IMAGE ? "before_image" : "end_all";
    AUTO_DECREF PyObject *ended = embed_call_clean(TRANSFERS, function, "()");
    return ended != NULL || embed_fail(error, ERROR_INTERNAL);
}

static bool dispatch(enum operation_id id, struct bytes request, struct buffer *reply, struct error *error)
{
    if (!settle_transfers(id, error))
        return false;
    if (handlers[id].starts_code && !run_check_not_suspended(error))
        return false;
    bool done = handlers[id].serve != NULL ? handlers[id].serve(served, request, reply, error)
                                           : serve_in_python(id, request, reply, error);
    done = done && (!reply->failed || error_no_memory(error));
    assert(!CHECKS_REPLIES || !done || fits_table(id, reply));
    return done;
}

/* Sends the REPLY, or a REFUSAL if there is a `refusal`, and empties `reply`. */
static void answer(struct buffer *reply, const struct error *refusal)
{
    struct error error;
    run_end_if_forked(&(struct result){0});
    streams_flush();
    if (refusal != NULL) {
        buffer_clear(reply);
        wire_put_error(reply, refusal);
    }
    if (!channel_send(served, refusal == NULL ? FRAME_REPLY : FRAME_REFUSAL, buffer_bytes(reply), &error))
        _exit(EXIT_FAILURE);
    buffer_clear(reply);
    if (reply->capacity > LARGEST_KEPT_REPLY)
        buffer_free(reply);
}

/* Ends the worker if the supervisor has gone. */
static struct frame receive_frame(void)
{
    struct frame frame;
    struct error error;
    PyThreadState *thread = PyEval_SaveThread();
    do {
        if (!channel_receive(served, &frame, &error))
            channel_exit(served, error.code == ERROR_WORKER_FAILED ? EXIT_SUCCESS : EXIT_FAILURE);
    } while (frame.kind == FRAME_HOST_REPLY); /* which may come after its run has ended */
    if (frame.kind != FRAME_REQUEST && frame.kind != FRAME_NETWORK && frame.kind != FRAME_ENVIRONMENT)
        _exit(EXIT_FAILURE);
    PyEval_RestoreThread(thread);
    return frame;
}

/* No code may run without them. */
static void set_environment(struct bytes packed)
{
    AUTO_DECREF PyObject *variables = plain_unpack(packed);
    AUTO_DECREF PyObject *done =
        variables != NULL ? embed_call("_cellkeep.environment", "set_own", "(O)", variables) : NULL;
    if (done == NULL)
        _exit(EXIT_FAILURE);
}

static struct bytes receive_request(void)
{
    struct frame frame;
    while ((frame = receive_frame()).kind != FRAME_REQUEST) {
        if (frame.kind == FRAME_NETWORK)
            network_join(served, frame.payload);
        else
            set_environment(frame.payload);
    }
    buffer_clear(&save_request);
    buffer_append_bytes(&save_request, wire_get(frame.payload, "save"));
    return frame.payload;
}

static void serve_request(struct bytes request, struct buffer *reply)
{
    enum operation_id id;
    struct error error;
    bool done = operation_read(request, &id, &error);
    if (done && id != OP_SAVE) {
        /* Nothing runs after a script of /run_code, which alone has a `stack`. */
        bool has_sequel = operations[id].effect == EFFECT_RUNS_CODE && wire_get(request, "stack").size == 0;
        done = dispatch(id, request, reply, &error);
        if (has_sequel)
            strays_leave_behind(served);
        bool saves =
            done && save_request.size > 0 && !wire_bool(wire_get(buffer_bytes(reply), "is_unchanged"), false);
        answer(reply, done ? NULL : &error);
        if (!saves)
            return;
    }
    done = done && dispatch(OP_SAVE, buffer_bytes(&save_request), reply, &error);
    answer(reply, done ? NULL : &error);
}

static PyObject *read_answers(struct bytes request, struct error *error)
{
    enum operation_id id;
    if (!operation_read(request, &id, error))
        return NULL;
    if (id != OP_RESUME) {
        error_set(error, ERROR_SUSPENDED, "a blocked run can only be resumed");
        return NULL;
    }
    PyObject *answers = plain_unpack(wire_get(request, "answers"));
    if (answers == NULL)
        (void)(embed_fail(error, ERROR_BAD_PARAMS) || error_prefix(error, "answers"));
    return answers;
}

PyObject *serve_wait_for_answers(PyObject *Py_UNUSED(module), PyObject *given)
{
    AUTO_BUFFER struct buffer reply = {0};
    struct error error;
    if (PyUnicode_Check(given)) {
        const char *fault = PyUnicode_AsUTF8(given);
        if (fault == NULL)
            return NULL;
        error_set(&error, ERROR_BAD_PARAMS, "%s", fault);
        answer(&reply, &error);
    } else {
        result_pack_suspended(&reply, given, SUSPENDED_BLOCKED, false);
        if (reply.failed)
            return PyErr_NoMemory();
        answer(&reply, NULL);
        error_set(
            &error, ERROR_SUSPENDED,
            "the run waits in a call that top-level `await` does not lead to, so only its worker holds it");
        if (save_request.size > 0)
            answer(&reply, &error);
    }
    PyObject *answers;
    while ((answers = read_answers(receive_request(), &error)) == NULL)
        answer(&reply, &error);
    return answers;
}

void interpreter_prefault(void)
{
    /* A small snapshot stays in the queue of this channel, and a larger one just fails. */
    struct channel nowhere = {.fd = -1};
    AUTO_BUFFER struct buffer request = {0};
    AUTO_BUFFER struct buffer reply = {0};
    struct error ignored;
    struct wire_map fields = operation_begin(&request, OP_RUN);
    wire_add_string(&fields, "code", "0 + 0");
    if (!request.failed && run_code(&nowhere, buffer_bytes(&request), &reply, &ignored))
        snapshot_save(&nowhere, BYTES_NONE, &reply, &ignored);
    source_forget_runs();
    snapshot_forget();
    channel_close(&nowhere);
}

_Noreturn void interpreter_serve(struct channel *channel)
{
    served = channel;
    module_use_channel(channel);
    if (fcntl(channel->fd, F_SETFD, FD_CLOEXEC) < 0 || pthread_atfork(NULL, NULL, leave_channel) != 0)
        _exit(EXIT_FAILURE);
    struct buffer reply = {0};
    for (;;)
        serve_request(receive_request(), &reply);
}
