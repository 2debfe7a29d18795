#include "worker/snapshot/guard.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

#include "policy/clock.h"
#include "worker/runtime/streams.h"
#include "worker/snapshot/bridge.h"
#include "worker/snapshot/lost.h"
#include "worker/snapshot/native/native.h"

/* CPython's default: a lower one would stop our code, and under a higher one a reducer could pass the stack.
 */
#define RECURSION_LIMIT 1000
#define TICK_SIGNAL (SIGRTMAX - 2)
#define TICK_NANOSECONDS 20000000
/* One call may take this share of the time that is left. */
#define SHARE_OF_TIME 0.25
/* And it may add this much to the process's peak, or double it. */
#define LEAST_GROWTH_KIB (256L * 1024)

static struct {
    double deadline;
    int recursion_limit;
    bool collecting;
    bool silent;
    int outputs[2];
    PyObject *warnings, *filters;
    bool has_timer, ticking;
    timer_t timer;
    bool calling, interrupted;
    /* Set by the first tick of a call, so that quick calls cost no system call. */
    double call_deadline;
    long call_peak;
} guard;

static long peak_memory(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* A handler of Python's, as only that can end a sleep or a wait for a lock. */
static PyObject *tick(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    if (!guard.calling)
        Py_RETURN_NONE;
    double now = clock_now();
    long peak = peak_memory();
    if (guard.call_peak == 0) {
        guard.call_deadline = now + (guard.deadline - now) * SHARE_OF_TIME;
        guard.call_peak = peak + (peak > LEAST_GROWTH_KIB ? peak : LEAST_GROWTH_KIB);
    }
    if (now < guard.call_deadline && peak <= guard.call_peak)
        Py_RETURN_NONE;
    guard.interrupted = true;
    /* Which `except Exception` does not catch. */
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
    event._sigev_un._tid = gettid();
    guard.has_timer = previous != NULL && timer_create(CLOCK_MONOTONIC, &event, &guard.timer) == 0;
    if (guard.has_timer)
        set_ticks(TICK_NANOSECONDS);
}

void guard_raise(double seconds)
{
    guard.deadline = clock_now() + seconds;
    guard.recursion_limit = Py_GetRecursionLimit();
    if (guard.recursion_limit != RECURSION_LIMIT)
        Py_SetRecursionLimit(RECURSION_LIMIT);
    guard.collecting = PyGC_Disable() != 0;
    PyThreadState_EnterTracing(PyThreadState_Get());
    interpreter_mute_audits();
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
        /* High, so that a restored file can have the low number that it had. */
        guard.outputs[i] = sink >= 0 ? fcntl(STDOUT_FILENO + i, F_DUPFD_CLOEXEC, streams_channel()) : -1;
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
        close_fd(&guard.outputs[i]);
    }
    guard.silent = false;
}

void guard_heed_warnings(void)
{
    if (guard.filters != NULL && PyDict_SetItem(guard.warnings, EMBED_NAME("filters"), guard.filters) < 0)
        PyErr_Clear();
    Py_CLEAR(guard.warnings);
    Py_CLEAR(guard.filters);
}

void guard_lower(void)
{
    if (guard.has_timer)
        timer_delete(guard.timer);
    guard.has_timer = guard.ticking = false;
    if (guard.silent)
        end_silence();
    guard_heed_warnings();
    interpreter_unmute_audits();
    PyThreadState_LeaveTracing(PyThreadState_Get());
    if (guard.collecting)
        PyGC_Enable();
    if (Py_GetRecursionLimit() != guard.recursion_limit)
        Py_SetRecursionLimit(guard.recursion_limit);
}

PyObject *guard_call(PyObject *callable, PyObject *const *arguments, size_t count)
{
    if (!guard.ticking) {
        guard_silence();
        start_ticking();
    }
    if (guard.warnings == NULL)
        ignore_warnings();
    guard.calling = true;
    guard.interrupted = false;
    guard.call_peak = 0;
    PyObject *result = PyObject_Vectorcall(callable, arguments, count, NULL);
    guard.calling = false;
    if (guard.interrupted) {
        Py_CLEAR(result);
        PyErr_SetString(lost_cannot_save, clock_now() >= guard.call_deadline
                                              ? "its type's code did not finish in time, and was interrupted"
                                              : "its type's code took too much memory, and was interrupted");
    }
    return result;
}

bool guard_interrupted(void)
{
    return guard.interrupted;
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

PyMethodDef guard_functions[] = {
    {"tick", tick, METH_VARARGS, NULL},
    {"interpreter_settings", interpreter_settings, METH_NOARGS, NULL},
    {"set_interpreter_settings", set_interpreter_settings, METH_VARARGS, NULL},
    {0},
};
