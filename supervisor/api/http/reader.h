/* Reads one HTTP/1 request from bytes that arrive in pieces. It stops after the head, and again at the end.
 */
#ifndef SUPERVISOR_API_HTTP_READER_H
#define SUPERVISOR_API_HTTP_READER_H

#include <http_parser.h>

#include "policy/common/error.h"

/* The headers that are kept. */
enum http_header {
    /* A second one of these is refused, since a proxy might have used the other. */
    HEADER_HOST,
    HEADER_AUTHORIZATION,
    HEADER_IDEMPOTENCY_KEY,
    HEADER_CONTENT_LENGTH,
    HEADER_TRANSFER_ENCODING,
    /* Of these the first counts. */
    HEADER_CONTENT_TYPE,
    HEADER_EXPECT,
    HEADER_ORIGIN,
    HEADER_SEC_FETCH_SITE,
    HEADER_COUNT
};

struct http_request {
    char *verb, *path, *query;   /* as sent, with their escapes */
    char *headers[HEADER_COUNT]; /* NULL if absent */
    struct buffer body;          /* empty unless the reader `keeps_body` */
    size_t body_size;
    uint32_t body_checksum; /* so far, if the reader `keeps_checksum` */
    bool has_more;          /* `body` is a part of it, and not the last */
    int64_t cursor;         /* what the handler made of the part before; or 0 */
    bool is_version_1_0, keeps_alive, expects_continue;
};

/* All zeros is a new reader. */
struct http_reader {
    struct http_request request;
    bool keeps_body, keeps_checksum, is_unbounded; /* for the caller to set, after the head */
    bool has_head, is_complete;
    int refusal; /* the status for HTTP_FOUND_REFUSAL */

    http_parser parser;
    struct error *error;
    enum http_header header; /* whose value comes next */
    size_t lines_size;       /* since the head began or ended, or the last data */
    uint64_t data_left;      /* of the body, or of this chunk */
    bool follows_data, has_bare_line;
};

enum http_found {
    HTTP_FOUND_NOTHING, /* call again with what is left of the input, and more */
    HTTP_FOUND_HEAD,
    HTTP_FOUND_REQUEST,
    HTTP_FOUND_REFUSAL /* `error` says why. No later request can be found. */
};

/* Takes what it has read off `input`. */
MUST_CHECK enum http_found http_reader_next(struct http_reader *reader, struct bytes *input,
                                            struct error *error);
/* Leaves a new reader. */
void http_reader_clear(struct http_reader *reader);

#endif
