#include "worker/runtime/streams.h"

#include <fcntl.h>
#include <stdio_ext.h>
#include <sys/mman.h>

#define STREAM_COUNT 3
/* Out of the way of the low numbers, which the session's own files should get as they would in a script. */
#define FIRST_SPARE_FD 50

/* The three layers are kept for good, so that an alias such as `read = sys.stdin.readline` stays valid. */
static struct stream {
    const char *name, *label, *mode, *errors;
    PyObject *text, *buffer, *raw;
    int spare;
} streams[STREAM_COUNT] = {
    {.name = "stdin", .label = "<stdin>", .mode = "rb", .errors = "surrogateescape"},
    {.name = "stdout", .label = "<stdout>", .mode = "wb", .errors = "surrogateescape"},
    {.name = "stderr", .label = "<stderr>", .mode = "wb", .errors = "backslashreplace"},
};

static bool had_input;
static int channel_fd = -1;

bool streams_start(struct error *error)
{
    for (struct stream *stream = streams; stream < streams + STREAM_COUNT; stream++) {
        stream->text = Py_XNewRef(PySys_GetObject(stream->name));
        stream->buffer = stream->text != NULL ? PyObject_GetAttrString(stream->text, "buffer") : NULL;
        stream->raw = stream->buffer != NULL ? PyObject_GetAttrString(stream->buffer, "raw") : NULL;
        if (stream->raw == NULL)
            return embed_fail(error, ERROR_INTERNAL) || error_prefix(error, "sys.%s", stream->name);
    }
    return true;
}

/* Takes `arguments`. */
static bool initialise(PyObject *object, PyObject *arguments)
{
    AUTO_DECREF PyObject *taken = arguments;
    return taken != NULL && Py_TYPE(object)->tp_init(object, taken, NULL) == 0;
}

/* Forgets all that the layers hold. Output goes line by line, so that a line outlives a crash. */
static bool reopen(int fd, struct error *error)
{
    struct stream *stream = &streams[fd];
    AUTO_DECREF PyObject *label = PyUnicode_FromString(stream->label);
    bool opened = label != NULL &&
                  initialise(stream->raw, Py_BuildValue("(isO)", fd, stream->mode, Py_False)) &&
                  PyObject_SetAttrString(stream->raw, "name", label) == 0 &&
                  initialise(stream->buffer, PyTuple_Pack(1, stream->raw)) &&
                  initialise(stream->text, Py_BuildValue("(Osssi)", stream->buffer, "utf-8", stream->errors,
                                                         "\n", fd != STDIN_FILENO));
    return opened || embed_fail(error, ERROR_INTERNAL);
}

bool streams_settle(struct error *error)
{
    streams_flush();
    setvbuf(stdout, NULL, _IOLBF, 0);
    return reopen(STDIN_FILENO, error) && reopen(STDOUT_FILENO, error) && reopen(STDERR_FILENO, error);
}

bool streams_after_fork(int channel, struct error *error)
{
    channel_fd = channel;
    for (int fd = 0; fd < STREAM_COUNT; fd++) {
        streams[fd].spare = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_SPARE_FD);
        if (streams[fd].spare < 0)
            return error_errno(error, ERROR_INTERNAL, "cannot copy descriptor %d", fd);
    }
    return true;
}

/* A file, not a pipe: it takes any size at once, and nobody has to feed it. */
static bool replace_input(struct bytes input, struct error *error)
{
    AUTO_CLOSE int file = memfd_create("stdin", 0);
    if (file < 0)
        return error_errno(error, ERROR_LIMIT, "cannot hold the run's stdin");
    for (size_t done = 0; done < input.size;) {
        ssize_t written = pwrite(file, input.data + done, input.size - done, (off_t)done);
        if (written < 0)
            return error_errno(error, ERROR_LIMIT, "cannot hold the run's stdin");
        done += (size_t)written;
    }
    if (file == STDIN_FILENO)
        take_fd(&file);
    else if (dup2(file, STDIN_FILENO) < 0)
        return error_errno(error, ERROR_INTERNAL, "cannot replace stdin");
    return true;
}

static bool is_closed(const struct stream *stream)
{
    AUTO_DECREF PyObject *closed = PyObject_GetAttr(stream->raw, EMBED_NAME("closed"));
    PyErr_Clear();
    return closed != Py_False;
}

bool streams_renew(struct bytes input, struct error *error)
{
    bool stale_input = had_input || input.size > 0;
    had_input = input.size > 0;
    for (int fd = 0; fd < STREAM_COUNT; fd++) {
        bool stale = fd == STDIN_FILENO && stale_input;
        if ((stale || fcntl(fd, F_GETFD) < 0) && dup2(streams[fd].spare, fd) < 0)
            return error_errno(error, ERROR_INTERNAL, "cannot restore %s", streams[fd].name);
        if (stale && input.size > 0 && !replace_input(input, error))
            return false;
        if ((stale || is_closed(&streams[fd])) && !reopen(fd, error))
            return false;
    }
    if (stale_input) {
        __fpurge(stdin);
        clearerr(stdin);
    }
    return true;
}

static void flush(PyObject *file)
{
    Py_XDECREF(PyObject_CallMethodNoArgs(file, EMBED_NAME("flush")));
    PyErr_Clear();
}

void streams_flush(void)
{
    for (int fd = STDOUT_FILENO; fd < STREAM_COUNT; fd++) {
        AUTO_DECREF PyObject *current = Py_XNewRef(PySys_GetObject(streams[fd].name));
        if (current != NULL && current != streams[fd].text)
            flush(current);
        flush(streams[fd].text);
    }
    fflush(stdout);
    fflush(stderr);
}

int streams_spare(int fd)
{
    return streams[fd].spare;
}

int streams_channel(void)
{
    return channel_fd;
}
