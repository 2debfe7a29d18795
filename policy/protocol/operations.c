#include "policy/protocol/operations.h"

/* clang-format off */
const struct schema operation_lost[] = {REQUIRED("name", TEXT), REQUIRED("type", TEXT), REQUIRED("reason", TEXT), {0}};

const struct schema operation_variable[] = {
    REQUIRED("name", TEXT), REQUIRED("type", TEXT), OPTIONAL("size", COUNT), REQUIRED("preview", TEXT), {0}};

const struct schema operation_output[] = {
    [OUTPUT_ID] = REQUIRED("id", INT), [OUTPUT_CLEAR] = OPTIONAL("clear", BOOL), [OUTPUT_DATA] = OPTIONAL("data", MAP),
    [OUTPUT_IS_RESULT] = OPTIONAL("is_result", BOOL), [OUTPUT_REPLACES] = OPTIONAL("replaces", COUNT), {0}};

static const struct schema exception[] = {
    REQUIRED("type", TEXT), REQUIRED("message", TEXT), REQUIRED("traceback", TEXT), {0}};

#define FILE_STATUS REQUIRED("path", DATA), REQUIRED("type", TEXT), REQUIRED("size", COUNT), REQUIRED("mode", COUNT), \
    REQUIRED("modified", NUMBER)
static const struct schema file[] = {FILE_STATUS, {0}};

#define ENDING OPTIONAL("value", ANY), OPTIONAL("repr", TEXT), {"error", SCHEMA_RECORD, false, exception}, \
    OPTIONAL("exit_code", INT)
#define DISPLAYS REQUIRED("displays", MAPS)
#define PENDING(required) {"pending", SCHEMA_RECORDS, required, pending_call}

static const struct schema pending_call[] = {
    REQUIRED("id", COUNT), REQUIRED("name", TEXT), REQUIRED("args", ARRAY), REQUIRED("kwargs", MAP), {0}};

const struct schema operation_ending[] = {ENDING, {0}}, operation_displays[] = {DISPLAYS, {0}},
                    operation_pending[] = {PENDING(true), {0}};

/*
 * `status` is ok, error or exit. With `suspend`, and for OP_RESUME, it may be suspended. If the run then
 * `is_blocked`, the worker refuses the save that follows, and every request but OP_RESUME. If it
 * `is_unchanged`, which only OP_RESUME may say, none of its code has run, and no save follows.
 */
static const struct schema result[] = {
    REQUIRED("status", TEXT), ENDING, DISPLAYS, PENDING(false), OPTIONAL("is_blocked", BOOL), OPTIONAL("is_unchanged", BOOL), {0}};

/*
 * `fresh` says that the supervisor does not hold the snapshot that the worker last saved or restored, so that
 * no chunk of it can be reused. `timeout` is how many seconds the supervisor will wait, and `memory` is the
 * session's limit. A save that runs short of either is refused with ERROR_LIMIT.
 */
static const struct schema save_options[] = {
    OPTIONAL("fresh", BOOL), REQUIRED("timeout", NUMBER), REQUIRED("memory", COUNT), {0}};

static const struct schema changed_file[] = {REQUIRED("path", DATA), REQUIRED("change", TEXT), {0}};
static const struct schema changed_variable[] = {REQUIRED("name", TEXT), REQUIRED("change", TEXT), {0}};

#define MERGED REQUIRED("written", STRINGS), REQUIRED("removed", STRINGS), REQUIRED("conflicts", STRINGS)
const struct schema operation_merged[] = {MERGED, {0}};

static const struct schema check_options[] = {
    OPTIONAL("all_tests", BOOL), OPTIONAL("strict", BOOL), OPTIONAL("extract", BOOL), OPTIONAL("details", BOOL),
    OPTIONAL("tolerance", NUMBER), {0}};

/* With `is_session`, the solution is the snapshot that the worker has restored. */
static const struct schema sample[] = {
    OPTIONAL("source", DATA), OPTIONAL("files", MAP), OPTIONAL("is_session", BOOL), {0}};

#define REQUEST(...) .request = SCHEMA(REQUIRED("op", TEXT), __VA_ARGS__)
#define REPLY(...) .reply = SCHEMA(__VA_ARGS__)
#define NOTHING {0}
/* After its REPLY, but not after a REFUSAL, the worker goes on as if OP_SAVE had been requested too. That spares a
 * round trip. */
#define THEN_SAVE {"save", SCHEMA_RECORD, false, save_options}
#define LOST {"lost", SCHEMA_RECORDS, true, operation_lost}
#define VARIABLES {"variables", SCHEMA_RECORDS, true, operation_variable}
/* How many chunks hold the files, how many entries those have, and how many blocks of 4 KiB they fill. */
#define FILES OPTIONAL("contents", COUNT), OPTIONAL("entries", COUNT), OPTIONAL("blocks", COUNT)
/* Such a run sends no HOST_CALL, so it keeps to the limit `host_calls` itself. */
#define SUSPEND OPTIONAL("suspend", BOOL), OPTIONAL("host_calls", COUNT)
#define CALL REQUIRED("ref", TEXT), OPTIONAL("functions", NAMES), OPTIONAL("args", ARRAY), OPTIONAL("kwargs", MAP)
/* Each of `paths` is a pair: as the client named it, and with its links resolved. */
#define SEARCH REQUIRED("ref", TEXT), OPTIONAL("include", STRINGS), REQUIRED("paths", ARRAY), \
    REQUIRED("disk", COUNT), REQUIRED("files", COUNT)
#define COMMAND REQUIRED("argv", STRINGS), OPTIONAL("cwd", DATA), OPTIONAL("env", MAP)
#define SAMPLE {"sample", SCHEMA_RECORD, false, sample}
#define VERDICT REQUIRED("kind", TEXT), REQUIRED("detail", TEXT)

const struct operation_spec operations[OP_COUNT] = {
    /* With `stdin_attached`, a descriptor comes with the request (SCM_RIGHTS) in place of `stdin`.
     * `stack` is as for OP_SCRIPT. Only with `notebook` may OUTPUT come, and it replaces the reply's `displays`. */
    [OP_RUN] = {"run", EFFECT_RUNS_CODE, FRAME_BIT(FRAME_HOST_CALL) | FRAME_BIT(FRAME_OUTPUT) | FRAME_BIT(FRAME_STREAMS),
        REQUEST(THEN_SAVE, OPTIONAL("stdin_attached", BOOL), OPTIONAL("filename", DATA), OPTIONAL("script", BOOL),
                OPTIONAL("functions", NAMES), REQUIRED("code", DATA), OPTIONAL("stdin", DATA),
                OPTIONAL("inputs", MAP), OPTIONAL("stack", COUNT), OPTIONAL("notebook", BOOL), SUSPEND),
        .reply = result},
    [OP_CALL] = {"call", EFFECT_RUNS_CODE, FRAME_BIT(FRAME_HOST_CALL) | FRAME_BIT(FRAME_STREAMS),
        REQUEST(THEN_SAVE, CALL, SUSPEND),
        .reply = result},
    [OP_RESUME] = {"resume", EFFECT_RUNS_CODE, FRAME_BIT(FRAME_OUTPUT) | FRAME_BIT(FRAME_STREAMS),
        REQUEST(THEN_SAVE, REQUIRED("answers", MAPS)),
        .reply = result},
    [OP_EXEC] = {"exec", EFFECT_RUNS_CODE, FRAME_BIT(FRAME_STREAMS),
        REQUEST(THEN_SAVE, COMMAND, OPTIONAL("stdin", DATA)),
        .reply = result},
    /* The socket of the job's runner comes with the request. */
    [OP_START] = {"start", EFFECT_CHANGES,
        REQUEST(THEN_SAVE, COMMAND, OPTIONAL("pty", BOOL), OPTIONAL("keep_processes", BOOL),
                OPTIONAL("keep_output", BOOL), REQUIRED("job", TEXT)),
        REPLY(NOTHING)},

    [OP_WRITE_FILE] = {"write_file", EFFECT_CHANGES,
        REQUEST(THEN_SAVE, REQUIRED("path", DATA), OPTIONAL("offset", COUNT), OPTIONAL("in_place", BOOL),
                REQUIRED("data", DATA)),
        REPLY(REQUIRED("size", COUNT))},
    [OP_READ_FILE] = {"read_file",
        REQUEST(REQUIRED("path", DATA), OPTIONAL("offset", COUNT), OPTIONAL("length", COUNT)),
        REPLY(REQUIRED("size", COUNT), REQUIRED("data", DATA))},
    [OP_LIST_FILES] = {"list_files",
        REQUEST(OPTIONAL("path", DATA), OPTIONAL("depth", COUNT)),
        REPLY({"files", SCHEMA_RECORDS, true, file})},
    [OP_REMOVE_FILE] = {"remove_file", EFFECT_CHANGES,
        REQUEST(THEN_SAVE, REQUIRED("path", DATA)),
        REPLY(NOTHING)},
    [OP_STAT_FILE] = {"stat_file",
        REQUEST(REQUIRED("path", DATA), OPTIONAL("follow", BOOL)),
        REPLY(FILE_STATUS, OPTIONAL("target", DATA))},
    [OP_MAKE_FOLDER] = {"make_folder", EFFECT_CHANGES,
        REQUEST(THEN_SAVE, REQUIRED("path", DATA)),
        REPLY(NOTHING)},
    [OP_MOVE_FILE] = {"move_file", EFFECT_CHANGES,
        REQUEST(THEN_SAVE, REQUIRED("path", DATA), REQUIRED("target", DATA)),
        REPLY(NOTHING)},
    /*
     * A tar archive, in pieces. Each but the first brings the `cursor` of the last reply. The pieces before the last
     * change nothing: the worker sets their files aside, and erases them before it runs, changes or saves anything.
     */
    [OP_UNPACK_PIECE] = {"unpack_piece",
        REQUEST(OPTIONAL("path", DATA), OPTIONAL("cursor", COUNT), REQUIRED("data", DATA)),
        REPLY(REQUIRED("cursor", COUNT))},
    [OP_WRITE_FOLDER] = {"write_folder", EFFECT_CHANGES,
        REQUEST(THEN_SAVE, OPTIONAL("path", DATA), OPTIONAL("cursor", COUNT), REQUIRED("data", DATA)),
        REPLY(NOTHING)},
    [OP_READ_FOLDER] = {"read_folder",
        REQUEST(OPTIONAL("path", DATA), OPTIONAL("cursor", COUNT), OPTIONAL("gzip", BOOL)),
        REPLY(OPTIONAL("cursor", COUNT), REQUIRED("data", DATA))},

    /* A snapshot is a series of chunks, each new (DATA) or one of the worker's last snapshot (REUSE).
     * The first `contents` of them hold the files' contents, and belong at its end. */
    [OP_SAVE] = {"save", EFFECT_NONE, FRAME_BIT(FRAME_DATA) | FRAME_BIT(FRAME_REUSE),
        REQUEST({"save", SCHEMA_RECORD, true, save_options}),
        REPLY(LOST, VARIABLES, FILES)},
    /*
     * The worker fetches what it needs of the snapshot's `chunks`. With `files_for`, which is "base" or "replay", it
     * restores only the files, and its reply has only FILES. With `unless_bulky`, ERROR_TOO_LARGE asks for a new base.
     */
    [OP_RESTORE] = {"restore", EFFECT_NONE, FRAME_BIT(FRAME_FETCH),
        REQUEST(REQUIRED("chunks", COUNT), OPTIONAL("files_for", TEXT), OPTIONAL("unless_bulky", BOOL)),
        REPLY({"lost", SCHEMA_RECORDS, false, operation_lost}, OPTIONAL("warnings", TEXTS), FILES)},
    [OP_INSPECT] = {"inspect", EFFECT_NONE, FRAME_BIT(FRAME_FETCH),
        REQUEST(REQUIRED("chunks", COUNT)),
        REPLY(REQUIRED("hash_seed", COUNT), LOST, VARIABLES)},
    /* `chunks` has a count for each snapshot: the base, the one that has changed, and for a merge the session's own. */
    [OP_DIFF] = {"diff", EFFECT_NONE, FRAME_BIT(FRAME_FETCH),
        REQUEST(REQUIRED("chunks", ARRAY), OPTIONAL("paths", STRINGS), OPTIONAL("patch", BOOL)),
        REPLY({"files", SCHEMA_RECORDS, true, changed_file}, {"variables", SCHEMA_RECORDS, true, changed_variable},
              OPTIONAL("patch", TEXT))},
    /*
     * The keys name the two sessions in their records of merges. A descent has the generations that a session is
     * known to descend from, beginning with its newest. With `variables` the worker must be empty.
     * After a refusal it must then be ended, as must any that refuses with ERROR_RESTORE_FAILED.
     */
    [OP_MERGE] = {"merge", EFFECT_CHANGES, FRAME_BIT(FRAME_FETCH),
        REQUEST(THEN_SAVE, REQUIRED("chunks", ARRAY), REQUIRED("own_key", TEXT), REQUIRED("source_key", TEXT),
                REQUIRED("own_descent", ARRAY), REQUIRED("source_descent", ARRAY),
                OPTIONAL("paths", STRINGS), OPTIONAL("force", BOOL), OPTIONAL("variables", BOOL)),
        REPLY(MERGED, {"lost", SCHEMA_RECORDS, false, operation_lost}, OPTIONAL("warnings", TEXTS))},

    /*
     * Page images. The DATA frames are one layer: a base, or what has changed since the worker's last base. `fresh`
     * says that the supervisor no longer has that. Each of the other two comes with a layer's descriptor, and an
     * image that is only a base needs only the last. ERROR_NOT_FOUND says that it is of another template. If it
     * `omits_files`, they must be restored first.
     */
    [OP_IMAGE] = {"image", EFFECT_NONE, FRAME_BIT(FRAME_DATA),
        REQUEST(REQUIRED("fresh", BOOL), OPTIONAL("may_omit_files", BOOL)),
        REPLY(REQUIRED("is_base", BOOL), OPTIONAL("omits_files", BOOL))},
    [OP_BASE] = {"base",
        REQUEST(NOTHING),
        REPLY(NOTHING)},
    [OP_REPLAY] = {"replay",
        REQUEST(NOTHING),
        REPLY(NOTHING)},

    /*
     * Grading, after which a worker serves nothing more. A checker and its candidate each send HOST_CALL
     * {message}, and get the other's next message as the answer. With `sample`, the checker runs it itself. A
     * candidate's verdict can only be a failure. A script is a run whose standard output is buffered.
     *
     * A checker may also send HOST_CALL {report}, which the supervisor answers with nil. Its parts apply in this
     * order, and the first four only with all_tests:
     *
     *   end: {kind, detail, seconds}   the result of the test that was begun; the kind may be "skipped"
     *   plan: [names]                  of all the tests, once. Later checkers get it back, with `first`.
     *   incomplete: true               some tests cannot be listed, so the score is 0
     *   begin: index                   that test starts
     *   clock: seconds                 both workers' clocks start again, with this much more than usual
     *   answers: bin                   for later checkers of the same problem, if the candidate has not started
     */
    [OP_CHECK] = {"check", EFFECT_NONE, FRAME_BIT(FRAME_HOST_CALL),
        REQUEST(REQUIRED("form", TEXT), REQUIRED("problem", MAP), {"options", SCHEMA_RECORD, false, check_options},
                SAMPLE, OPTIONAL("first", COUNT), OPTIONAL("plan", ARRAY), OPTIONAL("answers", DATA),
                OPTIONAL("source", DATA)),
        REPLY(VERDICT)},
    [OP_ATTEMPT] = {"attempt", EFFECT_NONE, FRAME_BIT(FRAME_HOST_CALL),
        REQUEST(SAMPLE, OPTIONAL("message", ANY), OPTIONAL("source", DATA)),
        REPLY(VERDICT)},
    /* With `stack`, the code runs as `python FILE` would, with that many bytes of stack for its main thread. */
    [OP_SCRIPT] = {"script",
        REQUEST(REQUIRED("code", DATA), REQUIRED("stdin", DATA), REQUIRED("script", BOOL), OPTIONAL("extract", BOOL),
                OPTIONAL("prelude", BOOL), OPTIONAL("stack", COUNT)),
        .reply = result},

    /*
     * Discovery. The first three are for a throwaway worker that sees the search paths. A plan is {kind, units},
     * where a unit is all that is staged under one top-level name. `wanted` lists units of the last plan. The
     * DATA frames of `send`, and then END, follow the request to stage.
     */
    [OP_RESOLVE] = {"resolve",
        REQUEST(SEARCH),
        REPLY(REQUIRED("kind", TEXT), OPTIONAL("origin", ANY), OPTIONAL("project", ANY), REQUIRED("files", ARRAY),
              REQUIRED("warnings", TEXTS))},
    [OP_SURVEY] = {"survey",
        REQUEST(SEARCH),
        REPLY(OPTIONAL("plan", ANY), REQUIRED("warnings", TEXTS))},
    [OP_SEND] = {"send", EFFECT_NONE, FRAME_BIT(FRAME_DATA),
        REQUEST(REQUIRED("wanted", ARRAY)),
        REPLY(NOTHING)},
    /* The arguments come too, so that bad ones are refused before anything is staged. */
    [OP_COMPARE] = {"compare",
        REQUEST(CALL, OPTIONAL("plan", ANY)),
        REPLY(REQUIRED("wanted", ARRAY))},
    [OP_STAGE] = {"stage", EFFECT_PREPARES,
        REQUEST(OPTIONAL("plan", ANY), REQUIRED("wanted", ARRAY)),
        REPLY(NOTHING)},
    /* For a throwaway worker too. Its `paths` are a solution and its tests, and each comes back as {path: bin}. */
    [OP_GATHER] = {"gather",
        REQUEST(REQUIRED("paths", ARRAY), REQUIRED("files", COUNT)),
        REPLY(REQUIRED("solution", MAP), REQUIRED("tests", MAP), REQUIRED("solution_folder", TEXT),
              REQUIRED("warnings", TEXTS))},
};
/* clang-format on */

struct wire_map operation_begin(struct buffer *out, enum operation_id id)
{
    struct wire_map map = wire_begin_map(out);
    wire_add_string(&map, "op", operations[id].name);
    return map;
}

void operation_add_save(struct wire_map *request, bool fresh, double timeout, uint64_t memory)
{
    struct wire_map save = wire_begin_map(wire_add_key(request, "save"));
    wire_add_bool(&save, "fresh", fresh);
    wire_add_float(&save, "timeout", timeout);
    wire_add_int(&save, "memory", (int64_t)memory);
}

bool operation_read(struct bytes request, enum operation_id *id, struct error *error)
{
    struct bytes name = wire_text(wire_get(request, "op"));
    struct bytes values[SCHEMA_MAX_FIELDS];
    for (*id = 0; *id < OP_COUNT; ++*id)
        if (bytes_is(name, operations[*id].name))
            return schema_check(operations[*id].request, request, values, error);
    return error_set(error, ERROR_UNKNOWN_METHOD, "the worker has no operation \"%.*s\"", BYTES_FORMAT(name));
}
