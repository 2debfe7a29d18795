#include "supervisor/sandbox/proxy_link.h"

#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <sys/queue.h>

#include "supervisor/sandbox/requests.h"
#include "supervisor/thread/loop.h"

#define SILENCE_SECONDS 10
#define SECONDS_BETWEEN_STARTS 0.25

struct question {
    STAILQ_ENTRY(question) link;
    enum proxy_kind kind;
    struct buffer body;
    struct control_fds fds;
    proxy_answered *answered;
    void *asker;
};

STAILQ_HEAD(questions, question);

struct proxy_link {
    struct event_base *loop;
    const struct proxy_link_events *events;
    void *context;
    int socket; /* -1 while there is no proxy */
    bool is_ready, is_kept_running;
    double started_at;
    struct error failure; /* why the last one did not start */
    struct event *readable;
    struct event *timer; /* for the next start; or, while there is a proxy, for its silence */
    struct questions unsent, sent;
};

static bool is_waiting(const struct proxy_link *link)
{
    return !STAILQ_EMPTY(&link->sent) || !STAILQ_EMPTY(&link->unsent) ||
           (link->socket >= 0 && !link->is_ready);
}

static void set_timer(struct proxy_link *link)
{
    if (link->socket < 0 && (is_waiting(link) || (link->is_kept_running && link->failure.message[0] == '\0')))
        loop_set_timer(link->timer, fmax(link->started_at + SECONDS_BETWEEN_STARTS - clock_now(), 0));
    else if (!is_waiting(link))
        evtimer_del(link->timer);
    else if (!evtimer_pending(link->timer, NULL))
        loop_set_timer(link->timer, SILENCE_SECONDS);
}

/* If the socket is full, an answer is on its way, and this is called again then. */
static void flush(struct proxy_link *link)
{
    struct error unused;
    for (struct question *question;
         link->is_ready && (question = STAILQ_FIRST(&link->unsent)) != NULL &&
         control_send(link->socket, question->kind, &question->body, &question->fds, &unused);) {
        control_fds_close(&question->fds);
        STAILQ_REMOVE_HEAD(&link->unsent, link);
        STAILQ_INSERT_TAIL(&link->sent, question, link);
    }
    set_timer(link);
}

static void answer_first(struct questions *questions, const struct proxy_answer *answer)
{
    AUTO_FREE struct question *question = STAILQ_FIRST(questions);
    STAILQ_REMOVE_HEAD(questions, link);
    buffer_free(&question->body);
    control_fds_close(&question->fds);
    question->answered(question->asker, answer);
}

/* `cause` is for a proxy that was not yet ready. */
static void lose_proxy(struct proxy_link *link, const struct error *cause)
{
    bool was_ready = link->is_ready;
    loop_free_event(&link->readable);
    close_fd(&link->socket);
    link->is_ready = false;
    if (!was_ready)
        link->failure = *cause;
    else if (link->events != NULL)
        link->events->died(link->context);
    STAILQ_CONCAT(&link->sent, &link->unsent);
    while (!STAILQ_EMPTY(&link->sent))
        answer_first(&link->sent, &(struct proxy_answer){.refusal = was_ready ? NULL : &link->failure});
    set_timer(link);
}

static void lose_silent_proxy(struct proxy_link *link)
{
    struct error cause;
    error_set(&cause, ERROR_WORKER_FAILED, "cellkeep-proxy ended or hung without a word");
    lose_proxy(link, &cause);
}

static void take_message(struct proxy_link *link, const struct control_message *message)
{
    struct error refusal;
    bool is_done = message->kind == PROXY_DONE;
    if (!is_done)
        unpack_error(&refusal, message->packed, ERROR_WORKER_FAILED);
    evtimer_del(link->timer);
    if (!link->is_ready && is_done) {
        if (!link->is_kept_running && !wire_bool(wire_get(message->packed, "landlock"), false))
            fputs(
                "cellkeep: warning: there is no Landlock, so the proxy can read any file that its user can\n",
                stderr);
        link->is_ready = true;
    } else if (link->is_ready && !STAILQ_EMPTY(&link->sent)) {
        answer_first(&link->sent,
                     &(struct proxy_answer){is_done ? message : NULL, is_done ? NULL : &refusal});
    } else {
        lose_proxy(link, &refusal);
    }
    flush(link);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct proxy_link *link = context;
    AUTO_CONTROL_MESSAGE struct control_message message = {0};
    enum control_progress progress = control_receive(fd, &message);
    if (progress == CONTROL_CLOSED)
        lose_silent_proxy(link);
    else if (progress == CONTROL_RECEIVED && message.kind != PROXY_LOG)
        take_message(link, &message);
    else if (progress == CONTROL_RECEIVED && link->events != NULL)
        link->events->logged(link->context, message.packed);
}

static void start(struct proxy_link *link)
{
    struct error error;
    evtimer_del(link->timer);
    link->started_at = clock_now();
    link->failure = (struct error){0};
    link->socket = launcher_start_proxy(&error);
    if (link->socket >= 0 &&
        (fcntl(link->socket, F_SETFL, O_NONBLOCK) == 0 ||
         error_errno(&error, ERROR_INTERNAL, "cannot set up the proxy's socket")) &&
        loop_watch(&link->readable, link->loop, link->socket, EV_READ | EV_PERSIST, on_readable, link,
                   &error))
        set_timer(link);
    else
        lose_proxy(link, &error);
}

static bool has_message(const struct proxy_link *link, int seconds)
{
    return TEMP_FAILURE_RETRY(
               poll(&(struct pollfd){.fd = link->socket, .events = POLLIN}, 1, 1000 * seconds)) > 0;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct proxy_link *link = context;
    if (link->socket < 0)
        start(link);
    else if (has_message(link, 0)) /* It is the supervisor that has been held up. */
        set_timer(link);
    else
        lose_silent_proxy(link);
}

struct proxy_link *proxy_link_create(struct event_base *loop, const struct proxy_link_events *events,
                                     void *context, struct error *error)
{
    AUTO_FREE struct proxy_link *link = allocate(sizeof *link, error);
    if (link == NULL)
        return NULL;
    *link = (struct proxy_link){.loop = loop,
                                .events = events,
                                .context = context,
                                .socket = -1,
                                .timer = evtimer_new(loop, on_timer, link)};
    STAILQ_INIT(&link->unsent);
    STAILQ_INIT(&link->sent);
    return link->timer != NULL || error_no_memory(error) ? take_pointer(&link) : NULL;
}

void proxy_link_wait(struct proxy_link *link)
{
    while (is_waiting(link)) {
        if (link->socket >= 0 && has_message(link, SILENCE_SECONDS))
            on_readable(link->socket, EV_READ, link);
        else
            lose_silent_proxy(link);
    }
}

void proxy_link_free(struct proxy_link *link)
{
    if (link == NULL)
        return;
    proxy_link_wait(link);
    loop_free_event(&link->readable);
    loop_free_event(&link->timer);
    close_fd(&link->socket);
    free(link);
}

bool proxy_link_keep_running(struct proxy_link *link, struct error *error)
{
    proxy_link_wait(link);
    if (link->socket >= 0)
        lose_silent_proxy(link);
    start(link);
    proxy_link_wait(link);
    link->is_kept_running = true;
    *error = link->failure;
    return link->is_ready;
}

void proxy_link_let_rest(struct proxy_link *link)
{
    link->is_kept_running = false;
    set_timer(link);
}

bool proxy_link_ask(struct proxy_link *link, enum proxy_kind kind, struct buffer *body, int fd,
                    proxy_answered *answered, void *asker, struct error *error)
{
    AUTO_BUFFER struct buffer taken = buffer_take(body);
    AUTO_CLOSE int copy = fd >= 0 ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (fd >= 0 && copy < 0)
        return error_errno(error, ERROR_OVERLOADED, "cannot copy a descriptor for the proxy");
    if (taken.size >= CONTROL_MAX_SIZE)
        return error_set(error, ERROR_TOO_LARGE, "a profile's hosts must fit in %d KiB",
                         (int)(CONTROL_MAX_SIZE / KIB));
    struct question *question = taken.failed ? NULL : malloc(sizeof *question);
    if (question == NULL)
        return error_no_memory(error);
    *question = (struct question){.kind = kind,
                                  .body = buffer_take(&taken),
                                  .fds = {{take_fd(&copy)}, fd >= 0},
                                  .answered = answered,
                                  .asker = asker};
    STAILQ_INSERT_TAIL(&link->unsent, question, link);
    flush(link);
    return true;
}
