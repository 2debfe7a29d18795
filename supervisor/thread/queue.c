/*
 * Start-time fair queueing. Each tenant has a lane, with a clock that advances by the time that its jobs
 * take, and the lane whose clock is earliest goes next. A lane that was idle starts from the queue's own
 * clock, so it saves up no credit, but no busy lane is ahead of it.
 */
#include "supervisor/thread/queue.h"

#include <math.h>
#include <sys/eventfd.h>

#include "supervisor/thread/loop.h"
#include "supervisor/thread/thread.h"

#define SLICE_SECONDS 0.001
/* Between background steps on an idle thread, so that other processes can take the locks that a step takes.
 */
#define PAUSE_SECONDS 0.0005

enum {
    MAX_NESTED_JOBS = 64 /* a job that yields stays on the stack */
};

TAILQ_HEAD(job_list, thread_job);

struct thread_lane {
    const void *tenant;
    struct job_list waiting;
    bool is_running;
    double clock;
    struct thread_lane *next;
};

struct thread_queue {
    pthread_t thread;
    int finished_fd; /* an eventfd that wakes the loop */
    struct event *finished_event;
    size_t outstanding; /* jobs whose `done` is still to come; the loop's own */

    pthread_mutex_t mutex; /* guards what follows */
    pthread_cond_t submitted;
    struct thread_lane lanes; /* the first is for the supervisor's own jobs */
    bool has_guests;          /* other tenants have jobs in the first lane */
    struct job_list finished;
    bool is_stopping;
    double clock; /* that of the lane whose turn began last */
    struct thread_lane *running;
    double running_since;
    int depth;
    struct thread_background background;
    double background_clock, pause_end;
};

static bool is_idle(const struct thread_lane *lane)
{
    return TAILQ_EMPTY(&lane->waiting) && !lane->is_running;
}

/* Without memory for a lane, a tenant uses the first. To keep its jobs in order, it stays until they are
 * done. */
static struct thread_lane *lane_of(struct thread_queue *queue, const void *tenant)
{
    struct thread_lane *first = &queue->lanes, *lane = first;
    while (lane != NULL && lane->tenant != tenant)
        lane = lane->next;
    if (lane != NULL)
        return lane;
    if (is_idle(first))
        queue->has_guests = false;
    if (queue->has_guests || (lane = malloc(sizeof *lane)) == NULL) {
        queue->has_guests = true;
        return first;
    }
    *lane = (struct thread_lane){tenant, TAILQ_HEAD_INITIALIZER(lane->waiting), .next = first->next};
    return first->next = lane;
}

/* The earliest of the lanes that could begin a job, or NULL. Counts all that have work in `*busy`. */
static struct thread_lane *next_lane(struct thread_queue *queue, int *busy)
{
    struct thread_lane *earliest = NULL;
    for (struct thread_lane *lane = &queue->lanes; lane != NULL; lane = lane->next) {
        *busy += !is_idle(lane);
        if (!is_idle(lane) && !lane->is_running && (earliest == NULL || lane->clock <= earliest->clock))
            earliest = lane;
    }
    return earliest;
}

static void run_job(struct thread_queue *queue, struct thread_lane *lane)
{
    struct thread_job *job = TAILQ_FIRST(&lane->waiting);
    TAILQ_REMOVE(&lane->waiting, job, link);
    job->lane = NULL;
    lane->is_running = true;
    queue->clock = fmax(queue->clock, lane->clock);
    queue->running = lane;
    queue->running_since = clock_now();
    pthread_mutex_unlock(&queue->mutex);
    job->run(job);
    pthread_mutex_lock(&queue->mutex);
    lane->is_running = false;
    lane->clock += clock_now() - queue->running_since;
    /* Time for which nobody waited is not held against the tenant later. */
    if (next_lane(queue, &(int){0}) == NULL && queue->depth == 0)
        queue->clock = fmax(queue->clock, lane->clock);

    bool is_first = TAILQ_EMPTY(&queue->finished);
    TAILQ_INSERT_TAIL(&queue->finished, job, link);
    pthread_mutex_unlock(&queue->mutex);
    if (is_first)
        eventfd_write(queue->finished_fd, 1);
    pthread_mutex_lock(&queue->mutex);
}

static double background_due_time(const struct thread_queue *queue)
{
    return queue->background.step != NULL ? queue->background.due_time(queue->background.context) : INFINITY;
}

static void run_background(struct thread_queue *queue, int busy_lanes)
{
    double start = clock_now();
    pthread_mutex_unlock(&queue->mutex);
    queue->background.step(queue->background.context);
    pthread_mutex_lock(&queue->mutex);
    double end = clock_now();
    queue->pause_end = end + PAUSE_SECONDS;
    queue->background_clock = fmax(queue->background_clock, queue->clock);
    if (busy_lanes > 0)
        queue->background_clock += (end - start) / busy_lanes;
}

/* Runs the next job or background step, if its clock is before `limit`. The mutex is held. */
static bool take_turn(struct thread_queue *queue, double limit)
{
    int busy = 0;
    struct thread_lane *lane = next_lane(queue, &busy);
    bool has_job = lane != NULL && lane->clock < limit;
    if (busy > 0 && fmax(queue->background_clock, queue->clock) < (has_job ? lane->clock : limit) &&
        background_due_time(queue) <= clock_now())
        run_background(queue, busy);
    else if (has_job)
        run_job(queue, lane);
    else
        return false;
    return true;
}

static void *serve(void *argument)
{
    struct thread_queue *queue = argument;
    pthread_mutex_lock(&queue->mutex);
    while (!queue->is_stopping) {
        if (take_turn(queue, INFINITY))
            continue;
        double time = fmax(background_due_time(queue), queue->pause_end);
        struct timespec deadline = thread_deadline(time);
        if (time <= clock_now())
            run_background(queue, 0);
        else
            pthread_cond_timedwait(&queue->submitted, &queue->mutex, &deadline);
    }
    pthread_mutex_unlock(&queue->mutex);
    return NULL;
}

void thread_queue_yield(struct thread_queue *queue)
{
    pthread_mutex_lock(&queue->mutex);
    struct thread_lane *lane = queue->running;
    double elapsed = clock_now() - queue->running_since;
    if (elapsed >= SLICE_SECONDS && queue->depth < MAX_NESTED_JOBS) {
        lane->clock += elapsed;
        queue->depth++;
        while (take_turn(queue, lane->clock))
            continue;
        queue->depth--;
        queue->clock = fmax(queue->clock, lane->clock);
        queue->running = lane;
        queue->running_since = clock_now();
    }
    pthread_mutex_unlock(&queue->mutex);
}

/* Reports the jobs that have finished. Called other than by the loop, it may wait for one. */
static void deliver(evutil_socket_t fd, short events, void *argument)
{
    (void)events;
    struct thread_queue *queue = argument;
    eventfd_read(fd, &(eventfd_t){0});
    struct job_list jobs = TAILQ_HEAD_INITIALIZER(jobs);
    pthread_mutex_lock(&queue->mutex);
    TAILQ_CONCAT(&jobs, &queue->finished, link);
    pthread_mutex_unlock(&queue->mutex);
    for (struct thread_job *job = TAILQ_FIRST(&jobs), *next; job != NULL; job = next) {
        next = TAILQ_NEXT(job, link);
        queue->outstanding--;
        job->done(job);
    }
}

static void destroy(struct thread_queue *queue)
{
    for (struct thread_lane *lane = queue->lanes.next, *next; lane != NULL; lane = next) {
        next = lane->next;
        free(lane);
    }
    loop_free_event(&queue->finished_event);
    close_fd(&queue->finished_fd);
    free(queue);
}

static bool start(struct thread_queue *queue, struct event_base *loop, struct error *error)
{
    queue->finished_fd = eventfd(0, EFD_CLOEXEC);
    if (queue->finished_fd < 0)
        return error_errno(error, ERROR_INTERNAL, "cannot make an eventfd");
    if (!loop_watch(&queue->finished_event, loop, queue->finished_fd, EV_READ | EV_PERSIST, deliver, queue,
                    error))
        return false;
    errno = thread_start(&queue->thread, serve, queue);
    return errno == 0 || error_errno(error, ERROR_INTERNAL, "cannot start a thread");
}

struct thread_queue *thread_queue_create(struct event_base *loop, struct error *error)
{
    struct thread_queue *queue = allocate(sizeof *queue, error);
    if (queue == NULL)
        return NULL;
    *queue = (struct thread_queue){.mutex = PTHREAD_MUTEX_INITIALIZER,
                                   .lanes.waiting = TAILQ_HEAD_INITIALIZER(queue->lanes.waiting),
                                   .finished = TAILQ_HEAD_INITIALIZER(queue->finished)};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->submitted, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if (start(queue, loop, error))
        return queue;
    destroy(queue);
    return NULL;
}

void thread_queue_set_background(struct thread_queue *queue, struct thread_background background)
{
    pthread_mutex_lock(&queue->mutex);
    queue->background = background;
    pthread_mutex_unlock(&queue->mutex);
    pthread_cond_signal(&queue->submitted);
}

void thread_queue_submit(struct thread_queue *queue, struct thread_job *job)
{
    queue->outstanding++;
    pthread_mutex_lock(&queue->mutex);
    struct thread_lane *lane = job->lane = lane_of(queue, job->tenant);
    if (is_idle(lane))
        lane->clock = fmax(lane->clock, queue->clock);
    TAILQ_INSERT_TAIL(&lane->waiting, job, link);
    pthread_mutex_unlock(&queue->mutex);
    pthread_cond_signal(&queue->submitted);
}

bool thread_queue_withdraw(struct thread_queue *queue, struct thread_job *job)
{
    pthread_mutex_lock(&queue->mutex);
    struct thread_lane *lane = take_pointer(&job->lane);
    if (lane != NULL) {
        TAILQ_REMOVE(&lane->waiting, job, link);
        queue->outstanding--;
    }
    pthread_mutex_unlock(&queue->mutex);
    return lane != NULL;
}

void thread_queue_free(struct thread_queue *queue)
{
    if (queue == NULL)
        return;
    /* A job's `done` may submit another. */
    while (queue->outstanding > 0)
        deliver(queue->finished_fd, EV_READ, queue);
    pthread_mutex_lock(&queue->mutex);
    queue->is_stopping = true;
    pthread_mutex_unlock(&queue->mutex);
    pthread_cond_signal(&queue->submitted);
    pthread_join(queue->thread, NULL);
    destroy(queue);
}
