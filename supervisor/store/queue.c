#include "supervisor/store/queue.h"

#include "supervisor/store/internal.h"

static void run_job(struct thread_job *inner)
{
    struct store_job *job = CONTAINER_OF(inner, struct store_job, inner);
    struct store_receipt_key outer = job->store->receipt; /* of a job that has yielded */
    job->store->receipt = job->receipt;
    job->succeeded = job->run(job, job->store, &job->error);
    job->store->receipt = outer;
}

static void finish_job(struct thread_job *inner)
{
    struct store_job *job = CONTAINER_OF(inner, struct store_job, inner);
    job->done(job, job->succeeded ? NULL : &job->error);
}

struct store_queue *store_queue_create(struct event_base *loop, struct store *store, struct error *error)
{
    struct store_queue *queue = &store->queue;
    if ((queue->thread = thread_queue_create(loop, error)) == NULL) {
        store_close(store);
        return NULL;
    }
    thread_queue_set_background(queue->thread,
                                (struct thread_background){maintenance_due_time, maintenance_step, store});
    return queue;
}

void store_queue_submit(struct store_queue *queue, struct store_job *job)
{
    job->store = CONTAINER_OF(queue, struct store, queue);
    job->inner = (struct thread_job){.run = run_job, .done = finish_job, .tenant = job->tenant};
    thread_queue_submit(queue->thread, &job->inner);
}

void store_queue_free(struct store_queue *queue)
{
    if (queue == NULL)
        return;
    thread_queue_free(queue->thread);
    queue->thread = NULL;
    store_close(CONTAINER_OF(queue, struct store, queue));
}
