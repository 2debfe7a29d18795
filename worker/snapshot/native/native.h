/* What worker/python/_cellkeep/rules needs and Python does not offer. _cellkeep_snapshot.pyi describes it. */
#ifndef WORKER_SNAPSHOT_NATIVE_NATIVE_H
#define WORKER_SNAPSHOT_NATIVE_NATIVE_H

#include "worker/embed.h"

/* In the template: from now on, notes the descriptors that `os` hands out. Fails with an exception set. */
MUST_CHECK bool descriptors_start(void);
/* In a new worker: forgets what the template opened. */
void descriptors_after_fork(void);

/* Between these two calls, no hook of `sys.addaudithook` hears of anything. They do not nest. */
void interpreter_mute_audits(void);
void interpreter_unmute_audits(void);

extern PyMethodDef descriptors_functions[], interpreter_functions[], memory_functions[];

#endif
