/*
 * In the tiers that have no namespaces, the filter hands three kinds of call to init.
 *
 * Opening a file of the system. Nothing can be mounted there, and Landlock's EACCES stops programs that would
 * cope with a missing file. So init hands over the session's own files and those of its own processes, and
 * answers ENOENT for what is hidden in /etc, /proc and /sys. Any other call goes on, and Landlock judges it.
 *
 * Opening, linking and removing a file in /dev/shm, which is how libc makes semaphores and shared memory.
 * Init does that to a file in the session's folder instead.
 *
 * Changing a file's mode or times, in the landlock tier. A session there has the uid of the one who started
 * cellkeep, and Landlock does not judge those calls. Init makes them itself if the file is the session's.
 *
 * Init acts on its own copy of the arguments and on a file that it has opened, so there is no race to win.
 */
#ifndef WORKER_TEMPLATE_BROKER_H
#define WORKER_TEMPLATE_BROKER_H

#include "worker/template/confine.h"

/*
 * Answers the calls that wait on the confinement's listener, until init exits. That takes a thread of its
 * own: handing over a file waits for the caller to run, and a session must not be able to hold up its
 * watchdog.
 */
MUST_CHECK bool broker_start(struct confinement *confinement, struct error *error);

#endif
