/* The parts of the rows of the table in methods.c. */
#ifndef SUPERVISOR_METHODS_METHODS_H
#define SUPERVISOR_METHODS_METHODS_H

#include "supervisor/session/session.h"

typedef bool method_check(struct request *request, struct error *error);
typedef void method_ended(struct request *request, const struct error *error);

/* tenant.c */
step method_hello, method_usage;

/* lookup.c */
step method_sessions, method_info;
/* Of a map that a request gave, or nothing. */
MUST_CHECK bool method_check_labels(struct bytes labels, struct error *error);

/* open.c */
step method_open;
method_check method_check_open;
/* The last step of `open`, `fork` and `rewind`, with NEED_WORKER. */
step method_describe_session;

/* session.c */
step method_snapshot, method_close, method_delete;
/* Refuses a temporary session. */
method_check method_check_stored;

/* run.c and files.c */
step method_run, method_exec, method_cancel, method_file;
method_check method_check_run, method_check_command;
/* Of a map that a request gave, or nothing. */
MUST_CHECK bool method_check_environment(struct bytes environment, struct error *error);
/* Appends what the history has for `exec` or `start`. */
void method_describe_command(struct buffer *code, const struct request *request);

/* jobs.c */
step method_start, method_jobs, method_job_read, method_job_write, method_job_signal;
method_ended method_start_ended;

/* resume.c */
step method_resume;
method_check method_check_resume;

/* discovery.c */
step method_resolve, method_call, method_gather;

/* grade.c and run_code.c */
step method_grade, method_run_code;
struct bytes method_grade_session(const struct request *request);
method_check method_check_run_code;
method_ended method_run_code_ended;

/* history.c */
step method_history, method_vars, method_fork, method_rewind, method_pin;

/* diff.c and merge.c */
step method_diff, method_merge;

/* export.c and import.c */
step method_export, method_import;
method_ended method_import_ended;

#endif
