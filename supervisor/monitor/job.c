#include "supervisor/monitor/job.h"

#include <endian.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "policy/common/clock.h"
#include "policy/common/random.h"
#include "supervisor/thread/loop.h"

#define PIECE_SIZE (32 * KIB)
/* Past this, the runner waits, and so does the job. It keeps a flood from taking the loop from other tenants.
 */
#define BYTES_A_SECOND (32.0 * MIB)
/* What a packet counts for, however small. */
#define MIN_PACKET_COST 512
#define COST_A_TURN (64 * KIB)
/* More than the socket holds. */
#define LAST_COST (1 * MIB)
#define KILLED (128 + SIGKILL)

void job_wait(struct job *job, struct job_waiter *waiter)
{
    LIST_INSERT_HEAD(&job->waiters, waiter, link);
}

void job_stop_waiting(struct job_waiter *waiter)
{
    if (waiter->link.le_prev != NULL)
        LIST_REMOVE(waiter, link);
    waiter->link.le_prev = NULL;
}

static void wake_waiters(struct job *job)
{
    for (struct job_waiter *waiter; (waiter = LIST_FIRST(&job->waiters)) != NULL;) {
        job_stop_waiting(waiter);
        waiter->wake(waiter);
    }
}

/* False if the socket is full. A runner that has gone is found out by reading. */
static bool send_packet(const struct job *job, enum job_packet kind, struct bytes data)
{
    uint8_t head = (uint8_t)kind;
    struct iovec parts[] = {{&head, 1}, {(void *)data.data, data.size}};
    return sendmsg(job->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)},
                   MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ||
           errno == EPIPE || errno == ECONNRESET;
}

static void send_input(struct job *job)
{
    struct buffer *input = &job->input;
    if (job->is_input_on_its_way || (input->size == 0 && !job->owes_end_of_input))
        return;
    struct bytes piece = bytes_head(buffer_bytes(input), PIECE_SIZE);
    if (!send_packet(job, JOB_INPUT, piece))
        return;
    job->is_input_on_its_way = true;
    job->owes_end_of_input &= piece.size > 0;
    input->size -= piece.size;
    if (input->size > 0)
        memmove(input->data, input->data + piece.size, input->size);
    else
        buffer_free(input);
}

static void send_room(struct job *job)
{
    uint64_t room = htobe64(job->room);
    if (job->room > job->room_sent && send_packet(job, JOB_ROOM, bytes_of(&room, sizeof room)))
        job->room_sent = job->room;
}

void job_send_waiting(struct job *job)
{
    send_input(job);
    send_room(job);
}

void job_note_read(struct job *job, uint64_t position)
{
    if (!job->keeps_output || !job_is_running(job))
        return;
    /* A log that keeps nothing must not hold the job up for ever. */
    uint64_t room = job->log.limit > 0 ? position + job->log.limit : UINT64_MAX;
    job->room = room > job->room ? room : job->room;
    send_room(job);
}

bool job_write(struct job *job, struct bytes data, bool closes, struct error *error)
{
    if (job->is_input_closed)
        return data.size == 0 || error_set(error, ERROR_BAD_PARAMS, "the input of job %s is closed", job->id);
    if (job->input.size + data.size > JOB_MAX_INPUT)
        return error_set(error, ERROR_LIMIT,
                         "at most %d MiB of input can wait for job %s to read it, so none of this was taken",
                         (int)(JOB_MAX_INPUT / MIB), job->id);
    if (data.size > 0 && buffer_reserve(&job->input, data.size) == NULL) {
        job->input.failed = false;
        return error_no_memory(error);
    }
    buffer_append_bytes(&job->input, data);
    job->is_input_closed = job->owes_end_of_input = closes;
    send_input(job);
    return true;
}

bool job_signal(struct job *job, int number)
{
    return send_packet(job, JOB_SIGNAL, bytes_of(&(uint8_t){(uint8_t)number}, 1));
}

static void take_packet(struct job *job, uint8_t kind, struct bytes data)
{
    if (kind == JOB_STDOUT || kind == JOB_STDERR) {
        job_log_add(&job->log, kind == JOB_STDERR, data);
        wake_waiters(job);
    } else if (kind == JOB_TAKEN) {
        job->is_input_on_its_way = false;
        send_input(job);
    } else if (kind == JOB_EXIT && data.size == 1) {
        job->exit_code = data.data[0];
    }
}

/* Returns what it has cost, or -1 once the runner has gone. */
static ssize_t take_packets(struct job *job, size_t allowance)
{
    uint8_t packet[1 + PIECE_SIZE];
    size_t cost = 0;
    while (cost < allowance) {
        ssize_t size = recv(job->socket, packet, sizeof packet, MSG_DONTWAIT);
        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        /* A runner that left our packets unread is reported once, ahead of its own last ones. */
        if (size == 0 || (size < 0 && errno != ECONNRESET))
            return -1;
        if (size > 0)
            take_packet(job, packet[0], bytes_of(packet + 1, (size_t)size - 1));
        cost += size > MIN_PACKET_COST ? (size_t)size : MIN_PACKET_COST;
    }
    return (ssize_t)cost;
}

static void let_go(struct job *job)
{
    loop_free_event(&job->readable);
    loop_free_event(&job->rest);
    close_fd(&job->socket);
    buffer_free(&job->input);
    wake_waiters(job);
}

void job_end(struct job *job, const char *cause)
{
    take_packets(job, LAST_COST);
    bool has_exited = job->exit_code >= 0;
    if (!has_exited && job->cause.message[0] == '\0')
        error_set(&job->cause, ERROR_CANCELLED, "%s", cause);
    if (!has_exited)
        job->exit_code = KILLED;
    job->ended_at = clock_now();
    let_go(job);
    job->owner->ended(job->context, has_exited);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct job *job = argument;
    ssize_t cost = take_packets(job, COST_A_TURN);
    /* The memory limit kills a command before its session is seen to die, and its status would mislead. */
    if (cost < 0 && job->owner->is_dying(job->context))
        job->exit_code = -1;
    else if (cost < 0)
        job_end(job, "the process that looked after it was killed");
    else if (!loop_set_timer(job->rest,
                             (double)cost * (double)job->owner->rivals(job->context) / BYTES_A_SECOND))
        job_end(job, "the supervisor ran out of memory");
}

static void on_rested(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct job *job = argument;
    if (event_add(job->readable, NULL) != 0)
        job_end(job, "the supervisor ran out of memory");
}

struct job *job_create(struct event_base *loop, size_t log_size, const struct job_owner *owner, void *context,
                       int *theirs, struct error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
        error_errno(error, ERROR_OVERLOADED, "cannot create a job's socket");
        return NULL;
    }
    AUTO_CLOSE int ours = pair[0];
    *theirs = pair[1];
    struct job *job = allocate(sizeof *job, error);
    if (job == NULL)
        return NULL;
    *job = (struct job){.log.limit = log_size < JOB_LOG_MAX_SIZE ? log_size : JOB_LOG_MAX_SIZE,
                        .exit_code = -1,
                        .socket = take_fd(&ours),
                        .owner = owner,
                        .context = context};
    snprintf(job->id, sizeof job->id, "j-%08" PRIx32, (uint32_t)random_bits());
    job->rest = evtimer_new(loop, on_rested, job);
    if ((job->rest != NULL || error_no_memory(error)) &&
        loop_watch(&job->readable, loop, job->socket, EV_READ, on_readable, job, error))
        return job;
    job_free(job);
    return NULL;
}

void job_free(struct job *job)
{
    if (job == NULL)
        return;
    let_go(job);
    job_log_free(&job->log);
    buffer_free(&job->argv);
    free(job);
}
