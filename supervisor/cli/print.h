/* What commands show. Text from a tenant goes through print_escape, so that it cannot steer a terminal. */
#ifndef SUPERVISOR_CLI_PRINT_H
#define SUPERVISOR_CLI_PRINT_H

#include "supervisor/cli/command.h"

/* Each waits until all is written. print_buffer reports a buffer that has failed. */
MUST_CHECK bool print_bytes(int fd, struct bytes data, struct error *error);
MUST_CHECK bool print_buffer(int fd, const struct buffer *out, struct error *error);
/* A method's result, as the invocation's one JSON object. */
MUST_CHECK bool print_json(struct invocation *invocation, struct bytes result, struct error *error);
/* Says where the result's `session` now stands. */
MUST_CHECK bool print_generation(struct bytes result, struct error *error);

/* Appends `text` as one line, with controls and direction marks written as Python writes them. */
void print_escape(struct buffer *out, struct bytes text);
/* "cellkeep: ..." on standard error, escaped. */
PRINTF_LIKE(1, 2) void print_note(const char *format, ...);
/* A note for each entry of a result's `lost` and `warnings`. */
void print_losses(struct bytes result);

/* Each appends a msgpack value as a cell shows it. */
void print_cell_text(struct buffer *out, struct bytes value);
void print_cell_excerpt(struct buffer *out, struct bytes value);
void print_cell_number(struct buffer *out, struct bytes value);
void print_cell_size(struct buffer *out, struct bytes value);
void print_cell_time(struct buffer *out, struct bytes value);

struct print_column {
    const char *heading;
    const char *key;
    void (*cell)(struct buffer *out, struct bytes value);
};

/* A row for each map of the array `rows`. `columns` end with a NULL heading. */
void print_table(struct buffer *out, const struct print_column *columns, struct bytes rows);

#endif
