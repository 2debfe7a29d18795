/* HTTP connections. Each reads a request, passes it to a handler, sends the reply, and starts again. */
#ifndef SUPERVISOR_API_HTTP_PEER_H
#define SUPERVISOR_API_HTTP_PEER_H

#include "supervisor/api/connections.h"
#include "supervisor/api/http/reader.h"

#define HTTP_OK 200
#define HTTP_JSON "application/json"
#define HTTP_MSGPACK "application/msgpack"

/* A connection with a request to answer. The answer's end, or `gone`, takes it back. */
struct http_peer;

struct http_handler {
    /*
     * The head has come, and none of the body has been read. It may answer now. If it claims the connection
     * for a tenant, the body is kept; otherwise the body is thrown away as it comes.
     */
    void (*admit)(void *context, struct http_peer *peer, const struct http_request *request);
    /* The whole request has come. It may take the request's strings and its body, and must answer in time. */
    void (*serve)(void *context, struct http_peer *peer, struct http_request *request);
    void *context;
    const struct listener *listener;
};

struct http_watcher {
    /* The client has gone. There is nothing more to send, and nothing else is called. */
    void (*gone)(void *call);
    /* What http_peer_send_piece queued has left. */
    void (*drained)(void *call);
};

/* `handler` outlives the connections. */
MUST_CHECK struct connections *http_listen(struct http_handler *handler, struct error *error);

/* A claim on it lasts until the client has taken the reply. */
struct connection *http_peer_connection(struct http_peer *peer);
/* For a handler that does not answer at once. `gone` and `drained` get `call`, and come only from the loop.
 */
void http_peer_watch(struct http_peer *peer, const struct http_watcher *watcher, void *call);
/* For `admit`. The body may be of any size, and `serve` gets it in parts. */
void http_peer_take_parts(struct http_peer *peer, bool with_checksum);
/* In place of an answer to a part that `has_more`. It takes the peer back, and the next part has `cursor`. */
void http_peer_read_on(struct http_peer *peer, int64_t cursor);
/* Counts `size` bytes more against the connection, until it is answered. `gone` may follow. */
void http_peer_hold(struct http_peer *peer, size_t size);
/* Whether the client has closed the connection, or its half of it. */
bool http_peer_has_left(const struct http_peer *peer);
void http_peer_add_header(struct http_peer *peer, const char *name, const char *value);
/* Sends a piece of a 200 reply. False if the client is behind: then wait for `drained`. */
bool http_peer_send_piece(struct http_peer *peer, const char *type, const struct buffer *piece);
/* Ends the answer. After pieces, `body` is the last of them. A failed buffer closes the connection. */
void http_peer_reply(struct http_peer *peer, int status, const char *type, const struct buffer *body);
/* Likewise, with the error as JSON. */
void http_peer_refuse(struct http_peer *peer, int status, const struct error *error);

#endif
