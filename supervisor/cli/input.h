/* Reading the files and pipes that commands are given. A failure is ERROR_BAD_INPUT, and names the file. */
#ifndef SUPERVISOR_CLI_INPUT_H
#define SUPERVISOR_CLI_INPUT_H

#include "policy/error.h"

/* "-" gives a copy of standard input. -1 on failure. */
MUST_CHECK int input_open(const char *path, struct error *error);
/* Appends what one read gives, up to `most` bytes. `*ended` is set at the end of the file. */
MUST_CHECK bool input_read_some(int fd, const char *path, struct buffer *out, size_t most, bool *ended,
                                struct error *error);
/*
 * Reads until the end, which sets `*ended`, or until nothing has come for too long: `first_wait` seconds
 * before the first byte, `later_wait` after it. INFINITY will do. ERROR_TOO_LARGE past what a message holds.
 */
MUST_CHECK bool input_read_all(int fd, const char *path, struct buffer *out, double first_wait,
                               double later_wait, bool *ended, struct error *error);

#endif
