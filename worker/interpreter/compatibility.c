/*
 * The worker may run in another patch release than it was compiled against: a wheel serves them all, and a
 * shared libpython is upgraded in place. What it uses of CPython is of three kinds.
 *
 *   Public structs    such as a set's, a function's and the thread state. CPython keeps them as they are
 *                     within a minor version, given the same kind of build. This file checks both.
 *   Internal structs  frames, generators, inline attributes and the interpreter's state. These may change in
 *                     any release, so this file has each reader try a sample whose contents are known.
 *   A module's own    such as those of itertools and io. Each rule checks the size of its type when it meets
 * a value, and names the value as lost if that has changed.
 */
#include "worker/interpreter/compatibility.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "worker/interpreter/interpreter.h"
#include "worker/runtime/speculate.h"
#include "worker/runtime/stack.h"
#include "worker/snapshot/native/native.h"
#include "worker/snapshot/objects/fields.h"
#include "worker/snapshot/objects/recipes.h"

/* Only a free-threaded build exports the first, and only a debug build the second. */
extern const char free_threaded_symbol __asm__("_Py_MergeZeroLocalRefcount") __attribute__((weak));
extern const char debug_symbol __asm__("_Py_NegativeRefcount") __attribute__((weak));

static bool refuse(struct error *error, const char *difference, const char *remedy)
{
    return error_set(error, ERROR_WORKER_FAILED,
                     "this cellkeep was built for Python " PY_VERSION ", and %s is Python %s, %s; %s",
                     PYTHON_EXECUTABLE, interpreter_version(), difference, remedy);
}

#ifdef PYTHON_STAMP
/* The line that `python -V` prints, or an empty one. */
static void ask_version(char *line, size_t size)
{
    line[0] = '\0';
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    AUTO_CLOSE int reading = ends[0];
    AUTO_CLOSE int writing = ends[1];
    char program[] = PYTHON_EXECUTABLE, option[] = "-V";
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    pid_t child;
    if (posix_spawn_file_actions_adddup2(&actions, writing, STDOUT_FILENO) == 0 &&
        posix_spawn(&child, program, &actions, NULL, (char *[]){program, option, NULL}, environ) == 0)
        waitpid(child, NULL, 0);
    posix_spawn_file_actions_destroy(&actions);
    close_fd(&writing);
    ssize_t count = read(reading, line, size - 1);
    line[count > 0 ? count : 0] = '\0';
    line[strcspn(line, "\n")] = '\0';
}

/*
 * This program has its own copy of the interpreter, and loads the installation's standard library, whose
 * extension modules use the internal structs of their own release. The stamp spares most starts the question.
 */
static bool check_installation(struct error *error)
{
    struct stat status;
    if (stat(PYTHON_EXECUTABLE, &status) != 0 || status.st_mtime == PYTHON_STAMP)
        return true;
    char version[64];
    ask_version(version, sizeof version);
    if (version[0] == '\0')
        return error_set(error, ERROR_WORKER_FAILED,
                         PYTHON_EXECUTABLE
                         " has changed since cellkeep was built, and does not give its version");
    return strcmp(version, "Python " PY_VERSION) == 0 ||
           error_set(error, ERROR_WORKER_FAILED,
                     "this cellkeep has Python " PY_VERSION
                     " linked into it, and the standard library of " PYTHON_EXECUTABLE
                     " is now that of %s; build cellkeep again",
                     version);
}
#else
static bool check_installation(struct error *Py_UNUSED(error))
{
    return true;
}
#endif

bool compatibility_check_build(struct error *error)
{
    if (Py_Version >> 16 != PY_VERSION_HEX >> 16)
        return refuse(error, "another minor version", "install cellkeep again with that Python");
    if (&free_threaded_symbol != NULL)
        return refuse(error, "a free-threaded build", "use a build that has the GIL");
    if (&debug_symbol != NULL)
        return refuse(error, "a debug build", "use a release build");
    return check_installation(error);
}

bool compatibility_check_layouts(struct error *error)
{
    static const struct {
        const char *sample; /* a function of _cellkeep/samples.py */
        bool (*holds)(void *sample);
        const char *difference;
    } layouts[] = {
        {"generator", frame_layout_holds, "whose frames are laid out differently"},
        {"coroutine", stack_layout_holds, "whose coroutines are laid out differently"},
        {"instance", fields_layout_holds, "whose instances are laid out differently"},
    };
    static const char remedy[] = "build cellkeep from source with that Python";
    /* Only a pre-release should have another. */
    if (PyImport_GetMagicNumber() != embed_frozen_magic)
        return refuse(error, "whose bytecode is different", remedy);
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        AUTO_DECREF PyObject *sample = embed_call("_cellkeep.samples", layouts[i].sample, "()");
        if (sample == NULL)
            return embed_fail(error, ERROR_WORKER_FAILED);
        if (!speculate(layouts[i].holds, sample))
            return refuse(error, layouts[i].difference, remedy);
    }
    if (interpreter_find_registries())
        return true;
    return PyErr_Occurred() ? embed_fail(error, ERROR_WORKER_FAILED)
                            : refuse(error, "whose interpreter state is laid out differently", remedy);
}
