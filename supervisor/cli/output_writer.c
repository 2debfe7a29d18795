#include "supervisor/cli/output_writer.h"

#include <limits.h>
#include <poll.h>

#include "supervisor/cli/print.h"
#include "supervisor/thread/loop.h"

/* A result keeps about half of the limit from the start of a stream, so a third is surely there. */
#define HEAD_SHARE 3

static struct bytes unsent(const struct output_writer *writer)
{
    struct bytes rest = buffer_bytes(&writer->head);
    bytes_skip(&rest, writer->sent);
    return rest;
}

/* O_NONBLOCK would reach every process that shares the terminal. A pipe that polls as writable takes
 * PIPE_BUF. */
static void send_some(struct output_writer *writer)
{
    struct pollfd ready = {.fd = writer->fd, .events = POLLOUT};
    while (!writer->failed && unsent(writer).size > 0 && poll(&ready, 1, 0) != 0) {
        struct bytes piece = bytes_head(unsent(writer), PIPE_BUF);
        writer->failed = !print_bytes(writer->fd, piece, &writer->failure);
        writer->sent += piece.size;
    }
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct output_writer *writer = context;
    send_some(writer);
    if (writer->failed || unsent(writer).size == 0)
        event_del(writer->writable);
    if (writer->failed && writer->runner->request != NULL)
        request_cancel(writer->runner->request);
}

void output_writer_write(struct output_writer *writer, struct bytes data)
{
    size_t max = writer->runner->invocation->config.profiles[0]->limits.output / HEAD_SHARE;
    buffer_append_bytes(&writer->head, bytes_head(data, max - writer->head.size));
    send_some(writer);
    if (!writer->failed && unsent(writer).size == 0)
        return;
    /* Without the event, or without memory for the head, the output only comes later. */
    if (writer->writable == NULL)
        writer->writable =
            event_new(writer->runner->loop, writer->fd, EV_WRITE | EV_PERSIST, on_writable, writer);
    if (writer->writable != NULL && writer->failed)
        event_active(writer->writable, EV_WRITE, 0);
    else if (writer->writable != NULL)
        event_add(writer->writable, NULL);
}

void output_writer_leave_loop(struct output_writer *writer)
{
    loop_free_event(&writer->writable);
    writer->runner = NULL;
}

bool output_writer_finish(struct output_writer *writer, struct bytes whole, struct error *error)
{
    size_t shared = 0;
    while (shared < writer->head.size && shared < whole.size &&
           writer->head.data[shared] == whole.data[shared])
        shared++;
    bytes_skip(&whole, shared);
    if (writer->failed)
        *error = writer->failure;
    bool written = !writer->failed && print_bytes(writer->fd, unsent(writer), error) &&
                   print_bytes(writer->fd, whole, error);
    buffer_free(&writer->head);
    return written;
}
