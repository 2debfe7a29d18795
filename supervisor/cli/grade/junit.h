/* JUnit XML. Any UTF-8 is safe to pass. */
#ifndef SUPERVISOR_CLI_GRADE_JUNIT_H
#define SUPERVISOR_CLI_GRADE_JUNIT_H

#include "supervisor/grading/verdict.h"

#define JUNIT_END "</testsuite>\n</testsuites>\n"

struct junit_case {
    struct bytes classname, name;
    enum verdict_kind kind;
    struct bytes message, text; /* of one that did not pass: in brief, and in full if there is more */
    double seconds;             /* 0 for one that did not run */
};

void junit_begin(struct buffer *out, const char *suite, uint64_t tests, uint64_t passed, uint64_t skipped,
                 double seconds);
void junit_put_case(struct buffer *out, const struct junit_case *test);

#endif
