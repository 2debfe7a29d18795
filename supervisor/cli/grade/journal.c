/*
 * RESULTS.partial is JSON Lines: the header below, then {sample, digest, passed, result, kind} in the order
 * in which verdicts came. `sample` counts from 0. A line that cannot be read counts as not written.
 * With all_tests a line also has `score` and `tests`, and may be of any length. Its digest covers that
 * option, so a reader that knows nothing of them never uses such a line.
 * A line may have `usage`, as {wall}. Earlier builds neither write nor read it.
 */
#include "supervisor/cli/grade/journal.h"

#include <math.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "policy/protocol/wire.h"
#include "supervisor/json/json.h"
#include "supervisor/sandbox/requests.h"

static const char header[] = "{\"cellkeep_grading_journal\":1}\n";

bool graded_unpack(struct graded *graded, struct bytes map)
{
    struct bytes tests = wire_get(map, "tests");
    graded->tests = wire_type_of(tests) == WIRE_ARRAY ? tests : BYTES_NONE;
    graded->score = wire_number(wire_get(map, "score"), 0);
    double seconds = wire_number(wire_get(wire_get(map, "usage"), "wall"), 0);
    graded->seconds = isfinite(seconds) && seconds > 0 ? seconds : 0;
    return verdict_unpack(&graded->verdict, map) && graded->score >= 0 && graded->score <= 1;
}

static bool append(struct journal *journal, struct bytes line, struct error *error)
{
    while (line.size > 0) {
        ssize_t written = write(journal->fd, line.data, line.size);
        if (written < 0)
            return error_errno(error, ERROR_FILE, "cannot write %s", journal->path);
        bytes_skip(&line, (size_t)written);
        journal->size += written;
    }
    return true;
}

/* The line at `offset` with its end, or nothing. */
static struct bytes read_line(struct journal *journal, off_t offset)
{
    struct buffer *line = &journal->line;
    for (buffer_clear(line);;) {
        size_t wanted = line->size + KIB;
        uint8_t *room = buffer_reserve(line, wanted);
        ssize_t size = room != NULL ? pread(journal->fd, room, wanted, offset + (off_t)line->size) : -1;
        if (size <= 0)
            return BYTES_NONE;
        const uint8_t *end = memchr(room, '\n', (size_t)size);
        if (end != NULL)
            return bytes_of(line->data, (size_t)(end + 1 - line->data));
        line->size += (size_t)size;
    }
}

static struct bytes parse(struct journal *journal, struct bytes line)
{
    struct error ignored;
    buffer_clear(&journal->record);
    return json_to_wire(&journal->record, line, &ignored) ? buffer_bytes(&journal->record) : BYTES_NONE;
}

static bool read_records(struct journal *journal, struct error *error)
{
    struct bytes line = read_line(journal, 0);
    journal->has_records = lseek(journal->fd, 0, SEEK_END) > 0;
    if (!journal->has_records)
        return append(journal, bytes_of_string(header), error);
    if (!bytes_is(line, header))
        return error_set(error, ERROR_BAD_INPUT,
                         "%s is not a journal that this cellkeep can resume; move it away", journal->path);
    for (;;) {
        journal->size += (off_t)line.size;
        if ((line = read_line(journal, journal->size)).size == 0)
            break;
        uint64_t sample = (uint64_t)wire_int(wire_get(parse(journal, line), "sample"), -1);
        if (sample < journal->samples)
            journal->offsets[sample] = journal->size;
    }
    if (journal->line.failed)
        return error_no_memory(error);
    return ftruncate(journal->fd, journal->size) == 0 ||
           error_errno(error, ERROR_FILE, "cannot resume from %s", journal->path);
}

bool journal_open(struct journal *journal, const char *path, const char *results, uint64_t samples,
                  struct error *error)
{
    journal->path = path;
    journal->samples = samples;
    journal->offsets = calloc(samples, sizeof *journal->offsets);
    if (journal->offsets == NULL)
        return error_no_memory(error);
    AUTO_CLOSE int fd = launcher_open_file(path, error);
    if (fd < 0)
        return false;
    /* A job that has just finished leaves a file without a name. */
    struct stat status;
    if ((flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        (fstat(fd, &status) == 0 && status.st_nlink == 0))
        return error_set(error, ERROR_BAD_INPUT, "another cellkeep is writing %s", results);
    journal->fd = take_fd(&fd);
    return read_records(journal, error);
}

bool journal_find(struct journal *journal, uint64_t sample, const struct digest *digest,
                  struct graded *graded)
{
    if (journal->offsets[sample] == 0)
        return false;
    struct bytes record = parse(journal, read_line(journal, journal->offsets[sample]));
    return bytes_is(wire_text(wire_get(record, "digest")), digest->hex) && graded_unpack(graded, record);
}

bool journal_add(struct journal *journal, uint64_t sample, const struct digest *digest,
                 const struct graded *graded, struct error *error)
{
    AUTO_BUFFER struct buffer line = {0};
    buffer_clear(&journal->record);
    struct wire_map record = wire_begin_map(&journal->record);
    wire_add_int(&record, "sample", (int64_t)sample);
    wire_add_string(&record, "digest", digest->hex);
    verdict_add(&record, &graded->verdict);
    if (graded->tests.size > 0) {
        wire_add_float(&record, "score", graded->score);
        wire_add_value(&record, "tests", graded->tests);
    }
    struct wire_map usage = wire_begin_map(wire_add_key(&record, "usage"));
    wire_add_float(&usage, "wall", graded->seconds);
    if (journal->record.failed)
        return error_no_memory(error);
    json_from_wire(&line, buffer_bytes(&journal->record));
    buffer_append(&line, "\n", 1);
    journal->offsets[sample] = journal->size;
    journal->has_records = true;
    return line.failed ? error_no_memory(error) : append(journal, buffer_bytes(&line), error);
}

void journal_close(struct journal *journal, bool unfinished)
{
    if (journal->fd >= 0 && !(unfinished && journal->has_records))
        launcher_remove_file(journal->path);
    close_fd(&journal->fd);
    buffer_free(&journal->line);
    buffer_free(&journal->record);
    free(journal->offsets);
}
