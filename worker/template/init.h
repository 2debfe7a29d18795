/* A session's first process. The kernel shields pid 1 from its own signals, so Python cannot be that one. */
#ifndef WORKER_TEMPLATE_INIT_H
#define WORKER_TEMPLATE_INIT_H

#include "worker/template/template.h"

/* In a fresh child of the template. If any step of confinement fails, it reports that and runs nothing. */
_Noreturn void init_run(const struct template *template, const struct control_spawn *spawn,
                        const struct control_fds *fds);

#endif
