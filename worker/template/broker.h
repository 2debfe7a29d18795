/*
 * In the landlock tier a session has the uid of the one who started cellkeep, and Landlock does not judge a
 * change of a file's mode or times. The filter hands those calls to init, which makes them itself if the file
 * is the session's. It acts on its own copy of the arguments and on a file that it has opened, so there is no
 * race to win.
 */
#ifndef WORKER_TEMPLATE_BROKER_H
#define WORKER_TEMPLATE_BROKER_H

/* Answers one call that waits on the seccomp `listener`. `folder` is the real path that the session owns. */
void broker_answer(int listener, const char *folder);

#endif
