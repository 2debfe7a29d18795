/*
 * The supervisor's side of one job. It talks to the job's runner (worker/python/_cellkeep/job_runner.py) over
 * a socket of their own, so that it needs nothing of the worker. A packet is its kind, in one byte, and data:
 *
 *   from the runner   STDOUT, STDERR   a piece of that stream
 *                     TAKEN            the job has been given the last INPUT, so another may come
 *                     EXIT             the job's status, in one byte. The runner then ends.
 *   to the runner     INPUT            a piece of standard input; an empty one ends that
 *                     SIGNAL           its number, in one byte
 *                     ROOM             with `keep_output`: how far the output may go, in 8 bytes, big-endian
 *
 * A runner is the tenant's process. If it lies, or goes on once it is let go, it gains nothing: the session
 * is frozen as soon as the supervisor holds no job of its to be running.
 */
#ifndef SUPERVISOR_MONITOR_JOB_H
#define SUPERVISOR_MONITOR_JOB_H

#include <event2/event.h>
#include <sys/queue.h>

#include "policy/common/error.h"
#include "supervisor/monitor/job_log.h"

enum job_packet {
    JOB_STDOUT = 1,
    JOB_STDERR,
    JOB_TAKEN,
    JOB_EXIT,
    JOB_INPUT,
    JOB_SIGNAL,
    JOB_ROOM
};

#define JOB_ID_SIZE sizeof "j-12345678"
#define JOB_MAX_INPUT (4 * MIB)

/* It is told once: of output, or that the job has ended or is being freed. */
struct job_waiter {
    LIST_ENTRY(job_waiter) link;
    void (*wake)(struct job_waiter *waiter);
};

struct job_owner {
    /* It must not free the job. `has_exited` is whether the runner gave its status. */
    void (*ended)(void *context, bool has_exited);
    /* Whether it is about to end all its jobs, and to say why. */
    bool (*is_dying)(void *context);
    /* How many jobs share the rate at which output is read. */
    uint64_t (*rivals)(void *context);
};

struct job {
    TAILQ_ENTRY(job) link; /* the owner's, as are the next five */
    char id[JOB_ID_SIZE];
    struct buffer argv;
    double deadline;
    bool keeps_output, is_end_read;

    struct job_log log;
    uint64_t room, room_sent; /* the position up to which output overwrites nothing unread */
    double ended_at;
    int exit_code; /* -1 until the runner has said */
    struct error
        cause;  /* if it did not end by itself or by a client's signal; otherwise its message is empty */
    int socket; /* -1 once it has ended */
    struct event *readable, *rest;
    struct buffer input; /* not yet sent */
    bool is_input_on_its_way, is_input_closed, owes_end_of_input;
    LIST_HEAD(, job_waiter) waiters;
    const struct job_owner *owner;
    void *context;
};

/* `*theirs` gets the runner's end of the socket, which the caller closes even after a failure. */
MUST_CHECK struct job *job_create(struct event_base *loop, size_t log_size, const struct job_owner *owner,
                                  void *context, int *theirs, struct error *error);
/* NULL is allowed. The owner is not told. */
void job_free(struct job *job);

static inline bool job_is_running(const struct job *job)
{
    return job->socket >= 0;
}

/* A client has the output before `position`, so the log may drop that. */
void job_note_read(struct job *job, uint64_t position);

/* These four are for a job that is running. */
MUST_CHECK bool job_write(struct job *job, struct bytes data, bool closes, struct error *error);
/* Tries again to send what the socket was too full for. */
void job_send_waiting(struct job *job);
/* False if the socket has no room. */
bool job_signal(struct job *job, int number);
/* Keeps what has come, and lets go of the runner. */
void job_end(struct job *job, const char *cause);

void job_wait(struct job *job, struct job_waiter *waiter);
/* It need not be waiting. */
void job_stop_waiting(struct job_waiter *waiter);

#endif
