/*
 * The code may be deep in C and never return, so the signal handler does all the work. It takes no lock and
 * allocates nothing, which rules out frame objects: it reads the interpreter's own frames instead.
 */
#define Py_BUILD_CORE_MODULE
#include "worker/runtime/stack.h"

#if PY_VERSION_HEX >= 0x030e0000
#define error_code cpython_error_code /* it has an enum of this name too */
#include <internal/pycore_interpframe.h>
#undef error_code
#endif
#include <fcntl.h>
#include <internal/pycore_frame.h>
#include <pthread.h>

#include "worker/runtime/host.h"
#include "worker/runtime/source.h"

/* A deeper stack shows this many frames at each end. */
#define FRAMES_AT_EACH_END 20
#define MAX_LINE_LENGTH 300

static struct {
    pthread_t thread;
    PyThreadState *state;
    volatile sig_atomic_t on;
    PyObject *volatile coroutine;
} watch;

static struct {
    char data[60 * KIB];
    size_t size;
} report;

static _PyInterpreterFrame *innermost_frame(void)
{
#if PY_VERSION_HEX >= 0x030d0000
    return watch.state->current_frame;
#else
    return watch.state->cframe->current_frame;
#endif
}

static PyCodeObject *code_of(_PyInterpreterFrame *frame)
{
#if PY_VERSION_HEX >= 0x030d0000
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

static _PyInterpreterFrame *frame_of(PyObject *coroutine)
{
#if PY_VERSION_HEX >= 0x030e0000
    return &((PyCoroObject *)coroutine)->cr_iframe;
#else
    return (_PyInterpreterFrame *)(void *)((PyCoroObject *)coroutine)->cr_iframe;
#endif
}

/* What a suspended coroutine is waiting for, which is on top of its stack; NULL for anything else. */
static PyObject *awaited_by(PyObject *object)
{
    if (object == NULL || !PyCoro_CheckExact(object))
        return NULL;
    int state = (int)((PyCoroObject *)object)->cr_frame_state;
    if (state <= FRAME_CREATED || state >= FRAME_EXECUTING)
        return NULL;
#if PY_VERSION_HEX >= 0x030f0000
    /* Above it lies the index of a virtual iterator. */
    return PyStackRef_AsPyObjectBorrow(_PyFrame_StackPeek(frame_of(object), 2));
#elif PY_VERSION_HEX >= 0x030e0000
    return PyStackRef_AsPyObjectBorrow(_PyFrame_StackPeek(frame_of(object)));
#else
    return _PyFrame_StackPeek(frame_of(object));
#endif
}

static void put_byte(Py_UCS4 byte)
{
    if (report.size < sizeof report.data)
        report.data[report.size++] = (char)byte;
}

static void put_string(const char *string)
{
    while (*string != '\0')
        put_byte((uint8_t)*string++);
}

static void put_number(size_t number)
{
    if (number >= 10)
        put_number(number / 10);
    put_byte('0' + (Py_UCS4)(number % 10));
}

static void put_character(Py_UCS4 character)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    if (Py_UNICODE_IS_SURROGATE(character))
        character = '?';
    int trailing = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    put_byte(leads[trailing] | character >> (6 * trailing));
    while (trailing-- > 0)
        put_byte(0x80 | (character >> (6 * trailing) & 0x3f));
}

static void put_name(PyObject *name)
{
    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(name) && i < MAX_LINE_LENGTH; i++)
        put_character(PyUnicode_READ_CHAR(name, i));
}

/* Is fed a whole text, and reports one line of it without its indentation. */
struct line_finder {
    int lines_before;
    size_t length;
    void (*put)(Py_UCS4);
};

/* False once the line has ended. */
static bool feed(struct line_finder *finder, Py_UCS4 unit)
{
    if (unit == '\n')
        return finder->lines_before-- > 0;
    bool blank = unit == '\r' || (finder->length == 0 && (unit == ' ' || unit == '\t'));
    if (finder->lines_before > 0 || blank)
        return true;
    if (finder->length++ == 0)
        put_string("\n    ");
    finder->put(unit);
    return finder->length < MAX_LINE_LENGTH;
}

static void put_line_of_text(PyObject *text, int line)
{
    struct line_finder finder = {.lines_before = line - 1, .put = put_character};
    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); i++)
        if (!feed(&finder, PyUnicode_READ_CHAR(text, i)))
            return;
}

static void put_line_of_file(const char *path, int line)
{
    struct line_finder finder = {.lines_before = line - 1, .put = put_byte};
    AUTO_CLOSE int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    uint8_t block[4 * KIB];
    ssize_t size;
    for (off_t at = 0; at < (off_t)MIB && (size = pread(file, block, sizeof block, at)) > 0; at += size)
        for (ssize_t i = 0; i < size; i++)
            if (!feed(&finder, block[i]))
                return;
}

static void put_frame(_PyInterpreterFrame *frame)
{
    PyCodeObject *code = code_of(frame);
    int line = PyCode_Addr2Line(code, _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT));
    /* A jump back to the head of a loop may belong to no line. */
    for (int at = _PyInterpreterFrame_LASTI(frame); line <= 0 && at > 0; at--)
        line = PyCode_Addr2Line(code, (at - 1) * (int)sizeof(_Py_CODEUNIT));
    line = line > 0 ? line : code->co_firstlineno;
    put_string("  File \"");
    put_name(code->co_filename);
    put_string("\", line ");
    put_number((size_t)line);
    put_string(", in ");
    put_name(code->co_name);
    PyObject *text = source_text(code->co_filename);
    if (text != NULL)
        put_line_of_text(text, line);
    else if (PyUnicode_IS_ASCII(code->co_filename))
        put_line_of_file(PyUnicode_DATA(code->co_filename), line);
    put_byte('\n');
}

static bool is_own(_PyInterpreterFrame *frame)
{
    static const char own[] = "<frozen _cellkeep";
    PyObject *filename = code_of(frame)->co_filename;
    return PyUnicode_IS_ASCII(filename) && strncmp(PyUnicode_DATA(filename), own, sizeof own - 1) == 0;
}

static bool is_shown(_PyInterpreterFrame *frame)
{
    return !_PyFrame_IsIncomplete(frame) && !is_own(frame);
}

/* How many frames to show, from the innermost. In a run that awaits, those outside its tasks are the loop's.
 */
static size_t count_frames(void)
{
    size_t count = 0;
    size_t count_in_task = 0;
    for (_PyInterpreterFrame *frame = innermost_frame(); frame != NULL; frame = frame->previous) {
        count += is_shown(frame);
        if (!_PyFrame_IsIncomplete(frame) && (code_of(frame)->co_flags & CO_COROUTINE) != 0)
            count_in_task = count;
    }
    return watch.coroutine != NULL ? count_in_task : count;
}

static void put_frames(size_t count)
{
    _PyInterpreterFrame *shown[2 * FRAMES_AT_EACH_END];
    size_t left_out = count > COUNT_OF(shown) ? count - COUNT_OF(shown) : 0;
    size_t kept = 0;
    size_t depth = 0;
    for (_PyInterpreterFrame *frame = innermost_frame(); frame != NULL && depth < count;
         frame = frame->previous) {
        if (!is_shown(frame))
            continue;
        if (depth < FRAMES_AT_EACH_END || depth >= FRAMES_AT_EACH_END + left_out)
            shown[kept++] = frame;
        depth++;
    }
    while (kept-- > 0) {
        put_frame(shown[kept]);
        if (kept == FRAMES_AT_EACH_END && left_out > 0) {
            put_string("  [");
            put_number(left_out);
            put_string(" more frames]\n");
        }
    }
}

static void send_report(void)
{
    size_t count = count_frames();
    report.size = 0;
    if (count > 0 || watch.coroutine != NULL)
        put_string("Traceback (most recent call last):\n");
    for (PyObject *waiting = watch.coroutine; awaited_by(waiting) != NULL; waiting = awaited_by(waiting))
        if (count == 0 && is_shown(frame_of(waiting)))
            put_frame(frame_of(waiting));
    put_frames(count);
    host_send_urgently(FRAME_TRACEBACK, bytes_of(report.data, report.size));
}

static void on_signal(int number)
{
    int saved = errno;
    /* Only while the main thread is in here do its frames stand still. */
    if (watch.on && !pthread_equal(pthread_self(), watch.thread))
        pthread_kill(watch.thread, number);
    else if (watch.on)
        send_report();
    errno = saved;
}

bool stack_layout_holds(void *coroutine)
{
    AUTO_DECREF PyObject *code = PyObject_GetAttrString(coroutine, "cr_code");
    AUTO_DECREF PyObject *awaited = PyObject_GetAttrString(coroutine, "cr_await");
    return (PyObject *)code_of(frame_of(coroutine)) == code && awaited_by(coroutine) == awaited;
}

bool stack_after_fork(struct error *error)
{
    watch.thread = pthread_self();
    watch.state = PyThreadState_Get();
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    return sigaction(FRAME_TRACEBACK_SIGNAL, &action, NULL) == 0 ||
           error_errno(error, ERROR_INTERNAL, "cannot handle the traceback signal");
}

void stack_watch(bool on)
{
    watch.on = on;
}

void stack_awaiting(PyObject *coroutine)
{
    watch.coroutine = coroutine;
}
