/*
 * A shortage is a lack of memory or time. It says nothing about the value at hand, so it must never become a
 * placeholder: it fails the whole save or restore, which leaves the value for a later one.
 */
#ifndef WORKER_SNAPSHOT_SHORTAGE_H
#define WORKER_SNAPSHOT_SHORTAGE_H

#include "worker/embed.h"

/* Whether the current exception, which stays set, is a shortage or was raised because of one. */
bool shortage_pending(void);
/* Sets the exception that ends a save whose time is up. */
void shortage_raise_timeout(void);
/* Takes the current exception, which is a shortage, and says of what: "memory" or "time". */
const char *shortage_take(void);

extern PyMethodDef shortage_functions[];

#endif
