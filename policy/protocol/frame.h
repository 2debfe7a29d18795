/*
 * What a supervisor and a worker say to each other, over one stream socket.
 *
 * A frame is its kind (one byte), its payload's size (four bytes, big-endian) and the payload, which is one
 * msgpack value unless the kind is raw. The supervisor sends a REQUEST, and the worker ends its answer with
 * one REPLY or REFUSAL. After a REFUSAL the session is as it was and the worker goes on serving. Otherwise a
 * worker is silent. Its standard output and error are pipes of their own, flushed before each REPLY.
 *
 * operations.c lists the requests and their replies.
 */
#ifndef POLICY_PROTOCOL_FRAME_H
#define POLICY_PROTOCOL_FRAME_H

#include <signal.h>

#include "policy/common/error.h"

#define FRAME_HEADER_SIZE 5
#define FRAME_MAX_DATA (1 * MIB)
/* A worker lists no more variables once their entries pass this size, so a list that does is a cut one. */
#define FRAME_FULL_INDEX (1008 * KIB)
/* The most that a cell's displays may come to. A Result has them twice, and each stream too. */
#define FRAME_MAX_DISPLAYS (15 * MIB)

/* Sent to a worker whose time is up, which may answer with a TRACEBACK before it is killed. */
#define FRAME_TRACEBACK_SIGNAL (SIGRTMAX - 1)
/* Sent, perhaps several times, to one that is to stop its code or command, and then answer as usual.
 * The number between these two is a save's (worker/snapshot/guard.c). */
#define FRAME_INTERRUPT_SIGNAL (SIGRTMAX - 3)

enum frame_kind {
    FRAME_READY = 1,   /* worker, once, when confined: {} */
    FRAME_REQUEST,     /* supervisor: {op, ...} */
    FRAME_REPLY,       /* worker: a map */
    FRAME_REFUSAL,     /* worker: {code, message, errno?} */
    FRAME_DATA,        /* either: raw, and not empty */
    FRAME_END,         /* supervisor: raw and empty */
    FRAME_REUSE,       /* worker: [first, count], in chunks */
    FRAME_HOST_CALL,   /* worker: {id, name, args, kwargs} */
    FRAME_HOST_REPLY,  /* supervisor: {id, value} or {id, error: {type, message}} */
    FRAME_TRACEBACK,   /* worker: raw text */
    FRAME_OUTPUT,      /* worker, in a notebook cell: see operations.h. It is answered as a HOST_CALL is. */
    FRAME_STREAMS,     /* worker: raw and empty, with the reading ends of its new standard output and error */
    FRAME_FETCH,       /* worker: [snapshot, first, count], in chunks. So many DATA frames answer it. */
    FRAME_NETWORK,     /* supervisor, first: {variables?, placeholders?, has_certificates?}, and their file */
    FRAME_LISTENER,    /* worker, in answer: raw and empty, with a socket that listens for the proxy if it has
                          one */
    FRAME_ENVIRONMENT, /* supervisor, before its first REQUEST: the session's own variables, by name */
    FRAME_KIND_END
};

/* For sets of kinds. */
#define FRAME_BIT(kind) (1U << (kind))

struct frame {
    enum frame_kind kind;
    struct bytes payload;
};

const char *frame_name(enum frame_kind kind);
void frame_write_header(uint8_t header[FRAME_HEADER_SIZE], enum frame_kind kind, size_t size);
/* Sets the kind and the payload's size. Refuses an unknown kind, and a size that the kind cannot have. */
MUST_CHECK bool frame_read_header(const uint8_t header[FRAME_HEADER_SIZE], struct frame *frame,
                                  struct error *error);
/* Checks that a frame of this kind may have this size, and that its payload is the sort of value it carries.
 */
MUST_CHECK bool frame_check_size(const struct frame *frame, struct error *error);
MUST_CHECK bool frame_check_payload(const struct frame *frame, struct error *error);

#endif
