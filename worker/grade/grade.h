/* The operations that grade a sample. Their worker serves no later request. */
#ifndef WORKER_GRADE_GRADE_H
#define WORKER_GRADE_GRADE_H

#include "worker/operation.h"

operation grade_check;
operation grade_attempt;
operation grade_script;

/* Offers `_cellkeep_grade`, before the interpreter starts. */
MUST_CHECK bool grade_register(struct error *error);

#endif
