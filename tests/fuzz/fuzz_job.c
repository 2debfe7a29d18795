/*
 * A job's runner, and a client that reads and writes meanwhile. The first byte is the size of the log. Each
 * part after it is a packet of the runner's, or input if it begins with 'w'. The log must always hold the end
 * of what was sent, and each byte in its own stream.
 */
#include <sys/socket.h>

#include "supervisor/monitor/job.h"
#include "tests/fuzz/fuzz.h"

static void count_end(void *ends, bool has_exited)
{
    (void)has_exited;
    ++*(int *)ends;
}

static bool never_dies(void *context)
{
    (void)context;
    return false;
}

/* Then the job never has to rest. */
static uint64_t no_rivals(void *context)
{
    (void)context;
    return 0;
}

static void check_log(const struct job_log *log, uint64_t position, struct bytes sent, struct bytes kinds)
{
    struct buffer streams[2] = {0};
    size_t oldest = sent.size > log->limit ? sent.size - log->limit : 0;
    size_t taken[2] = {0};
    REQUIRE(log->end == sent.size && job_log_read(log, position, streams) == (position >= oldest));
    for (size_t at = position > oldest ? position : oldest; at < sent.size; at++) {
        int stream = kinds.data[at] == JOB_STDERR;
        REQUIRE(taken[stream] < streams[stream].size);
        REQUIRE(streams[stream].data[taken[stream]++] == sent.data[at]);
    }
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        REQUIRE(taken[i] == streams[i].size);
        buffer_free(&streams[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct job_owner owner = {.ended = count_end, .is_dying = never_dies, .rivals = no_rivals};
    if (size == 0 || size > 16 * KIB)
        return 0;
    struct error error;
    int ends = 0;
    AUTO_CLOSE int runner = -1;
    AUTO_BUFFER struct buffer sent = {0};
    AUTO_BUFFER struct buffer kinds = {0};
    struct event_base *loop = event_base_new();
    struct job *job = job_create(loop, data[0], &owner, &ends, &runner, &error);
    REQUIRE(job != NULL);
    struct bytes input = bytes_of(data + 1, size - 1);
    for (struct bytes part; (part = fuzz_take_part(&input, "~")).size > 0;) {
        uint8_t kind = part.data[0];
        uint64_t position = job->log.end;
        if (kind == 'w') {
            bool was_closed = job->is_input_closed;
            REQUIRE(job_write(job, part, part.size == 1, &error) != was_closed);
            continue;
        }
        REQUIRE(send(runner, part.data, part.size, 0) == (ssize_t)part.size);
        for (size_t i = 1; (kind == JOB_STDOUT || kind == JOB_STDERR) && i < part.size; i++) {
            buffer_append(&sent, &part.data[i], 1);
            buffer_append(&kinds, &kind, 1);
        }
        event_base_loop(loop, EVLOOP_NONBLOCK);
        check_log(&job->log, position, buffer_bytes(&sent), buffer_bytes(&kinds));
    }
    close_fd(&runner);
    event_base_dispatch(loop);
    REQUIRE(ends == 1 && !job_is_running(job) && job->exit_code >= 0);
    check_log(&job->log, 0, buffer_bytes(&sent), buffer_bytes(&kinds));
    job_log_shrink(&job->log, data[0] / 2);
    check_log(&job->log, 0, buffer_bytes(&sent), buffer_bytes(&kinds));
    job_free(job);
    event_base_free(loop);
    return 0;
}
