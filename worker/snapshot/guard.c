/*
 * Nothing can tell slow code from code that never ends, so a rule decides. A call is endless once it alone
 * has used half of the save's time, or has added half of the memory limit and more than a few copies of the
 * whole session would. What other calls have used is never held against it: when the save itself runs out of
 * time, or of the memory that is free (see memory_budget.h), that is a shortage, and no value is lost.
 */
#include "worker/snapshot/guard.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

#include "policy/common/clock.h"
#include "policy/common/syscalls.h"
#include "worker/runtime/streams.h"
#include "worker/snapshot/bridge.h"
#include "worker/snapshot/lost.h"
#include "worker/snapshot/memory_budget.h"
#include "worker/snapshot/native/native.h"
#include "worker/snapshot/shortage.h"

/* CPython's default: a lower one would stop our code, and under a higher one a reducer could pass the stack.
 */
#define RECURSION_LIMIT 1000
#define TICK_SIGNAL (SIGRTMAX - 2)
#define TICK_NANOSECONDS 20000000
/* A save stops this long before the supervisor would end the worker. */
#define SECONDS_TO_REFUSE 1.0
#define MAX_COPIES 3

enum verdict {
    VERDICT_NONE,
    VERDICT_HANGS,
    VERDICT_SWELLS,
    VERDICT_OUT_OF_TIME,
    VERDICT_OUT_OF_MEMORY
};

static struct {
    struct guard_limits limits; /* all zeros in a restore */
    double deadline;
    double call_seconds;
    int recursion_limit;
    bool collecting;
    bool silent;
    bool is_restore;
    int outputs[2];
    PyObject *warnings, *filters;
    bool has_timer, ticking;
    timer_t timer;
    bool calling;
    enum verdict verdict;
    /* Set by the first tick of a call, so that quick calls cost no system call. */
    double call_deadline;
    uint64_t call_peak;
} guard;

static uint64_t peak_memory(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (uint64_t)usage.ru_maxrss * KIB;
}

static enum verdict judge_call(void)
{
    double now = clock_now();
    uint64_t peak = peak_memory();
    if (guard.call_peak == 0) {
        uint64_t half = guard.limits.memory / 2;
        guard.call_deadline = now + guard.call_seconds;
        guard.call_peak = peak + (half > MAX_COPIES * peak ? half : MAX_COPIES * peak);
    }
    if (now >= guard.call_deadline)
        return VERDICT_HANGS;
    if (peak > guard.call_peak)
        return VERDICT_SWELLS;
    if (!memory_budget_has_room())
        return VERDICT_OUT_OF_MEMORY;
    return now - *guard.limits.waited >= guard.deadline ? VERDICT_OUT_OF_TIME : VERDICT_NONE;
}

/* A handler of Python's, as only that can end a sleep or a wait for a lock. */
static PyObject *tick(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    /* Python runs a handler at its next bytecode, so a save's last tick may arrive in a later restore. */
    if (!guard.calling || !guard.ticking)
        Py_RETURN_NONE;
    if (guard.verdict == VERDICT_NONE && (guard.verdict = judge_call()) == VERDICT_NONE)
        Py_RETURN_NONE;
    /* `except Exception` does not catch this class. */
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    return NULL;
}

static void set_ticks(long nanoseconds)
{
    struct itimerspec period = {.it_interval.tv_nsec = nanoseconds, .it_value.tv_nsec = nanoseconds};
    timer_settime(guard.timer, 0, &period, NULL);
}

/* Without a timer, the supervisor's deadline is the only one. */
static void start_ticking(void)
{
    guard.ticking = true;
    AUTO_DECREF PyObject *previous = embed_call("_signal", "signal", "(iO)", TICK_SIGNAL, NATIVE("tick"));
    PyErr_Clear();
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TICK_SIGNAL};
    event._sigev_un._tid = sys_gettid();
    guard.has_timer = previous != NULL && timer_create(CLOCK_MONOTONIC, &event, &guard.timer) == 0;
    if (guard.has_timer)
        set_ticks(TICK_NANOSECONDS);
}

void guard_begin(const struct guard_limits *limits)
{
    guard.is_restore = limits == NULL;
    guard.limits = limits != NULL ? *limits : (struct guard_limits){0};
    guard.deadline = clock_now() + guard.limits.seconds - SECONDS_TO_REFUSE;
    guard.call_seconds = guard.limits.seconds / 2;
    guard.recursion_limit = Py_GetRecursionLimit();
    if (guard.recursion_limit != RECURSION_LIMIT)
        Py_SetRecursionLimit(RECURSION_LIMIT);
    guard.collecting = PyGC_Disable() != 0;
    PyThreadState_EnterTracing(PyThreadState_Get());
    interpreter_mute_audits();
    if (limits != NULL)
        memory_budget_watch(limits->memory);
}

/* A warning that is shown is also remembered, and one that the session made an error would lose the value. */
static void ignore_warnings(void)
{
    PyObject *module = PyDict_GetItem(PyImport_GetModuleDict(), EMBED_NAME("warnings"));
    if (module == NULL || !PyModule_Check(module))
        return;
    guard.warnings = Py_NewRef(PyModule_GetDict(module));
    guard.filters = Py_XNewRef(PyDict_GetItem(guard.warnings, EMBED_NAME("filters")));
    AUTO_DECREF PyObject *ignore = Py_BuildValue("[(sOOOi)]", "ignore", Py_None, PyExc_Warning, Py_None, 0);
    if (guard.filters == NULL || ignore == NULL ||
        PyDict_SetItem(guard.warnings, EMBED_NAME("filters"), ignore) < 0)
        PyErr_Clear();
}

void guard_silence(void)
{
    if (guard.silent)
        return;
    guard.silent = true;
    AUTO_CLOSE int sink = open("/dev/null", O_WRONLY | O_CLOEXEC);
    for (int i = 0; i < 2; i++) {
        /* A restore takes no number that a file may need: its streams are still those of a new worker. */
        guard.outputs[i] = sink < 0           ? -1
                           : guard.is_restore ? streams_spare(STDOUT_FILENO + i)
                                              : fcntl(STDOUT_FILENO + i, F_DUPFD_CLOEXEC, streams_channel());
        if (guard.outputs[i] >= 0)
            dup2(sink, STDOUT_FILENO + i);
    }
}

static void end_silence(void)
{
    streams_flush();
    for (int i = 0; i < 2; i++) {
        if (guard.outputs[i] >= 0)
            dup2(guard.outputs[i], STDOUT_FILENO + i);
        if (!guard.is_restore)
            close_fd(&guard.outputs[i]);
    }
    guard.silent = false;
}

void guard_restore_warnings(void)
{
    if (guard.filters != NULL && PyDict_SetItem(guard.warnings, EMBED_NAME("filters"), guard.filters) < 0)
        PyErr_Clear();
    Py_CLEAR(guard.warnings);
    Py_CLEAR(guard.filters);
}

void guard_end(void)
{
    memory_budget_unwatch();
    if (guard.has_timer)
        timer_delete(guard.timer);
    guard.has_timer = guard.ticking = false;
    if (guard.silent)
        end_silence();
    guard_restore_warnings();
    interpreter_unmute_audits();
    PyThreadState_LeaveTracing(PyThreadState_Get());
    if (guard.collecting)
        PyGC_Enable();
    if (Py_GetRecursionLimit() != guard.recursion_limit)
        Py_SetRecursionLimit(guard.recursion_limit);
}

PyObject *guard_call(PyObject *callable, PyObject *const *arguments, size_t count)
{
    /* A call made from inside a rule counts as a part of that rule's call. */
    if (guard.calling)
        return PyObject_Vectorcall(callable, arguments, count, NULL);
    guard_silence();
    if (!guard.ticking && guard.limits.seconds > 0)
        start_ticking();
    if (guard.warnings == NULL)
        ignore_warnings();
    guard.calling = true;
    guard.verdict = VERDICT_NONE;
    guard.call_peak = 0;
    PyObject *result = PyObject_Vectorcall(callable, arguments, count, NULL);
    guard.calling = false;
    if (guard.verdict == VERDICT_NONE)
        return result;
    Py_XDECREF(result);
    if (guard.verdict == VERDICT_OUT_OF_TIME) {
        shortage_raise_timeout();
    } else if (guard.verdict == VERDICT_OUT_OF_MEMORY) {
        PyErr_NoMemory();
    } else if (guard.verdict == VERDICT_SWELLS) {
        PyErr_SetString(lost_cannot_save, "its type's code took too much memory, and was interrupted");
    } else {
        /* So that any number of such calls fit in the save's time. */
        guard.call_seconds /= 2;
        PyErr_SetString(lost_cannot_save, "its type's code did not finish in time, and was interrupted");
    }
    return NULL;
}

bool guard_interrupted(void)
{
    return guard.verdict == VERDICT_HANGS || guard.verdict == VERDICT_SWELLS;
}

static PyObject *interpreter_settings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return Py_BuildValue("(iO)", guard.recursion_limit, guard.collecting ? Py_True : Py_False);
}

static PyObject *set_interpreter_settings(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int limit;
    int collecting;
    if (!PyArg_ParseTuple(arguments, "ip", &limit, &collecting))
        return NULL;
    guard.recursion_limit = limit;
    guard.collecting = collecting != 0;
    Py_RETURN_NONE;
}

static PyObject *require_room(PyObject *Py_UNUSED(module), PyObject *number)
{
    size_t size = PyLong_AsSize_t(number);
    if (PyErr_Occurred())
        return NULL;
    return memory_budget_take(size) ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

PyMethodDef guard_functions[] = {
    {"require_room", require_room, METH_O, NULL},
    {"tick", tick, METH_VARARGS, NULL},
    {"interpreter_settings", interpreter_settings, METH_NOARGS, NULL},
    {"set_interpreter_settings", set_interpreter_settings, METH_VARARGS, NULL},
    {0},
};
