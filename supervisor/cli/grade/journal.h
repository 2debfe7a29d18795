/* The verdicts of a job so far, kept in a file from which an interrupted job resumes. */
#ifndef SUPERVISOR_CLI_GRADE_JOURNAL_H
#define SUPERVISOR_CLI_GRADE_JOURNAL_H

#include "supervisor/grading/verdict.h"

/* Of all that a verdict depends on. */
struct digest {
    char hex[33];
};

/* What the `grade` method answered. */
struct graded {
    struct verdict verdict;
    double score;
    double seconds;     /* of wall time; 0 if the grader did not say */
    struct bytes tests; /* an array, borrowed; empty without all_tests */
};

/* False if the checked map is no such answer. */
MUST_CHECK bool graded_unpack(struct graded *graded, struct bytes map);

/* `{.fd = -1}` can be closed. */
struct journal {
    const char *path;
    int fd;
    off_t size;
    off_t *offsets; /* of each sample's latest record; 0 for none */
    uint64_t samples;
    bool has_records;
    struct buffer line, record;
};

/* Opens the journal of this results file, or starts it. Refuses one that another process is using. */
MUST_CHECK bool journal_open(struct journal *journal, const char *path, const char *results, uint64_t samples,
                             struct error *error);
/* False if the sample has no verdict, or has changed since it got one. Valid until the next call. */
MUST_CHECK bool journal_find(struct journal *journal, uint64_t sample, const struct digest *digest,
                             struct graded *graded);
/* Outlives the process, however that ends. */
MUST_CHECK bool journal_add(struct journal *journal, uint64_t sample, const struct digest *digest,
                            const struct graded *graded, struct error *error);
/* Removes the file, unless the job is `unfinished` and there is something to resume from. */
void journal_close(struct journal *journal, bool unfinished);

#endif
