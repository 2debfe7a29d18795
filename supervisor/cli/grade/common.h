/* What `grade` and `test` share. */
#ifndef SUPERVISOR_CLI_GRADE_COMMON_H
#define SUPERVISOR_CLI_GRADE_COMMON_H

#include "policy/protocol/wire.h"
#include "supervisor/cli/command.h"

extern const struct command_option option_junit, option_one_process;

/* Leaves `*rate` as it is if `text`, the value of --min-pass, is NULL. */
MUST_CHECK bool grade_parse_rate(const char *text, double *rate, struct error *error);
/* Sets the exit status, and says so, unless `rate` reaches `min_rate`. */
void grade_require_rate(struct invocation *invocation, const char *name, double rate, double min_rate);
/* Adds the method's one_process, and its timeout and memory unless their text is NULL. */
MUST_CHECK bool grade_add_options(struct wire_map *params, const struct invocation *invocation,
                                  const char *timeout, const char *memory, struct error *error);
MUST_CHECK bool grade_add_preloads(struct config *config, struct error *error);
/* Registers a report among the configuration's outputs. */
MUST_CHECK bool grade_add_report(struct config *config, const char *path, struct error *error);
/* Finds out that it can be written now, and not after an hour's grading. NULL is allowed. */
MUST_CHECK bool grade_try_report(const char *path, struct error *error);
/* For `prepare`: whether solutions may be able to read the tests. */
void grade_find_exposure(struct invocation *invocation, const char *tests);
/* Each warns of a way in which solutions can cheat, if it applies. */
void grade_warn_if_exposed(const struct invocation *invocation, const char *tests);
void grade_warn_if_joined(const struct invocation *invocation);

#endif
