#include "supervisor/api/http/peer.h"

#include <poll.h>
#include <sys/socket.h>

#include "policy/protocol/wire.h"
#include "supervisor/api/stream.h"
#include "supervisor/json/json.h"

/* How much is read of the requests that follow the one being answered. */
#define MAX_PIPELINED (64 * KIB)
#define BODY_PART_SIZE (4 * MIB)

/*
 *   READING -> SERVING -> SENDING -> READING or LINGERING
 *   READING -> SENDING, for a refusal
 *   SERVING -> READING, for the next part of a body
 *
 * A client gets client_timeout for the head, again for the body or each part of it, and again for SENDING
 * with LINGERING.
 */
enum peer_state {
    READING,
    SERVING, /* the handler has the request, and may be sending pieces */
    SENDING, /* the reply is whole, and the client has yet to take it */
    /* Our half is closed, and input is thrown away. To close with input unread would reset the connection,
     * and a client that is still sending would never see its reply. */
    LINGERING
};

struct http_peer {
    struct connection connection;
    const struct http_handler *handler;
    struct stream *stream;
    struct http_reader reader;
    enum peer_state state;
    bool is_last; /* no request is read after this one */
    size_t held;  /* by the request, until it is answered */
    size_t discarded;

    struct buffer headers; /* added to the coming reply */
    bool in_pieces, is_behind;
    bool leaving_cancels; /* the client's half was open when the pieces began */
    void *call;           /* the handler's, or NULL */
    const struct http_watcher *watcher;
};

static void set_state(struct http_peer *peer, enum peer_state state)
{
    peer->state = state;
    if (state != LINGERING)
        stream_set_deadline(peer->stream, false);
    stream_set_deadline(peer->stream, state != SERVING);
}

void http_peer_hold(struct http_peer *peer, size_t size)
{
    peer->held += size;
    connection_set_memory(&peer->connection,
                          peer->held + stream_input(peer->stream).size + stream_unsent(peer->stream));
}

struct connection *http_peer_connection(struct http_peer *peer)
{
    return &peer->connection;
}

void http_peer_watch(struct http_peer *peer, const struct http_watcher *watcher, void *call)
{
    peer->watcher = watcher;
    peer->call = call;
}

void http_peer_take_parts(struct http_peer *peer, bool with_checksum)
{
    peer->reader.keeps_checksum = with_checksum;
    peer->reader.is_unbounded = true;
}

void http_peer_read_on(struct http_peer *peer, int64_t cursor)
{
    peer->call = NULL;
    peer->reader.request.cursor = cursor;
    set_state(peer, READING);
    stream_wake(peer->stream);
}

/* The stream cannot know, if it has stopped reading. */
bool http_peer_has_left(const struct http_peer *peer)
{
    return poll(&(struct pollfd){.fd = peer->connection.fd, .events = POLLRDHUP}, 1, 0) == 1;
}

void http_peer_add_header(struct http_peer *peer, const char *name, const char *value)
{
    buffer_printf(&peer->headers, "%s: %s\r\n", name, value);
}

/* http_status_str, which http-parser has only from 2.9. */
static const char *reason_of(int status)
{
#define REASON(number, name, text) [number] = #text,
    static const char *const reasons[] = {HTTP_STATUS_MAP(REASON)};
#undef REASON
    return (size_t)status < COUNT_OF(reasons) && reasons[status] != NULL ? reasons[status] : "<unknown>";
}

static void write_head(struct http_peer *peer, struct buffer *out, int status, const char *type)
{
    const struct http_request *request = &peer->reader.request;
    char date[40];
    evutil_date_rfc1123(date, sizeof date, NULL);
    peer->is_last |= !peer->reader.is_complete || !request->keeps_alive;
    if (peer->is_last || request->is_version_1_0)
        http_peer_add_header(peer, "Connection", peer->is_last ? "close" : "keep-alive");
    /* Without nosniff, a browser could take a tenant's file for a page. */
    buffer_printf(
        out, "HTTP/1.1 %d %s\r\nDate: %s\r\nContent-Type: %s\r\nX-Content-Type-Options: nosniff\r\n%.*s\r\n",
        status, reason_of(status), date, type, BYTES_FORMAT(buffer_bytes(&peer->headers)));
    out->failed |= peer->headers.failed;
    buffer_free(&peer->headers);
}

static bool wants_no_body(const struct http_peer *peer)
{
    const char *verb = peer->reader.request.verb;
    return verb != NULL && strcmp(verb, "HEAD") == 0;
}

/* HTTP/1.0 has no chunks, so there the pieces end with the connection. */
static void write_piece(struct http_peer *peer, const char *type, const struct buffer *piece, bool ends)
{
    AUTO_BUFFER struct buffer out = {.failed = piece->failed};
    bool chunked = !peer->reader.request.is_version_1_0;
    if (!peer->in_pieces) {
        peer->in_pieces = true;
        peer->leaving_cancels = !stream_has_ended(peer->stream);
        peer->is_last |= !chunked;
        if (chunked)
            http_peer_add_header(peer, "Transfer-Encoding", "chunked");
        write_head(peer, &out, HTTP_OK, type);
    }
    if (wants_no_body(peer)) {
        stream_write(peer->stream, &out, BYTES_NONE);
        return;
    }
    if (chunked && piece->size > 0)
        buffer_printf(&out, "%zx\r\n", piece->size);
    buffer_append_bytes(&out, buffer_bytes(piece));
    if (chunked && piece->size > 0)
        buffer_append(&out, "\r\n", 2);
    stream_write(peer->stream, &out, bytes_of_string(chunked && ends ? "0\r\n\r\n" : ""));
}

static void write_whole(struct http_peer *peer, int status, const char *type, const struct buffer *body)
{
    AUTO_BUFFER struct buffer head = {.failed = body->failed};
    buffer_printf(&peer->headers, "Content-Length: %zu\r\n", body->size);
    write_head(peer, &head, status, type);
    stream_write(peer->stream, &head, wants_no_body(peer) ? BYTES_NONE : buffer_bytes(body));
}

bool http_peer_send_piece(struct http_peer *peer, const char *type, const struct buffer *piece)
{
    write_piece(peer, type, piece, false);
    http_peer_hold(peer, 0);
    peer->is_behind |= stream_is_congested(peer->stream);
    stream_set_deadline(peer->stream, peer->is_behind);
    return !peer->is_behind;
}

void http_peer_reply(struct http_peer *peer, int status, const char *type, const struct buffer *body)
{
    if (peer->in_pieces)
        write_piece(peer, type, body, true);
    else
        write_whole(peer, status, type, body);
    peer->call = NULL;
    peer->in_pieces = peer->is_behind = peer->leaving_cancels = false;
    buffer_free(&peer->reader.request.body);
    peer->held = 0;
    http_peer_hold(peer, 0);
    set_state(peer, SENDING);
    stream_wake(peer->stream);
}

void http_peer_refuse(struct http_peer *peer, int status, const struct error *error)
{
    AUTO_BUFFER struct buffer body = {0};
    json_from_error(&body, error);
    buffer_printf(&body, "\n");
    http_peer_reply(peer, status, HTTP_JSON, &body);
}

static enum http_found read_input(struct http_peer *peer, struct error *error)
{
    struct bytes input = stream_input(peer->stream);
    size_t size = input.size;
    enum http_found found = http_reader_next(&peer->reader, &input, error);
    stream_consume(peer->stream, size - input.size);
    peer->held = peer->reader.request.body.size;
    return found;
}

static void read_request(struct http_peer *peer)
{
    const struct http_handler *handler = peer->handler;
    struct http_request *request = &peer->reader.request;
    struct error error;
    enum http_found found = read_input(peer, &error);
    if (found == HTTP_FOUND_HEAD) {
        handler->admit(handler->context, peer, request);
        if (peer->state != READING)
            return;
        set_state(peer, READING); /* the time that the connection was idle is not taken from the body's */
        peer->reader.keeps_body = peer->connection.tenant != NULL;
        found = read_input(peer, &error);
        if (found == HTTP_FOUND_NOTHING && request->expects_continue)
            stream_write(peer->stream, &(struct buffer){0}, bytes_of_string("HTTP/1.1 100 Continue\r\n\r\n"));
    }
    request->has_more =
        found == HTTP_FOUND_NOTHING && peer->reader.is_unbounded && request->body.size >= BODY_PART_SIZE;
    if (found == HTTP_FOUND_REQUEST || request->has_more) {
        set_state(peer, SERVING);
        handler->serve(handler->context, peer, request);
    } else if (found == HTTP_FOUND_REFUSAL) {
        peer->is_last = true;
        http_peer_refuse(peer, peer->reader.refusal, &error);
    } else if (stream_has_ended(peer->stream) &&
               (request->verb != NULL || stream_input(peer->stream).size > 0)) {
        error_set(&error, ERROR_BAD_MESSAGE, "the input ended in the middle of a request");
        http_peer_refuse(peer, 400, &error);
    }
}

static void on_output_taken(struct http_peer *peer)
{
    if (peer->state == SENDING) {
        http_reader_clear(&peer->reader);
        connection_release(&peer->connection);
        set_state(peer, peer->is_last ? LINGERING : READING);
        if (peer->is_last)
            shutdown(peer->connection.fd, SHUT_WR);
    } else if (peer->is_behind) {
        peer->is_behind = false;
        stream_set_deadline(peer->stream, false);
        peer->watcher->drained(peer->call);
    }
}

static bool is_over(const struct http_peer *peer)
{
    if (peer->state == SERVING && peer->discarded > WIRE_MAX_SIZE)
        return true;
    return stream_has_ended(peer->stream) &&
           (peer->state == READING || peer->state == LINGERING || peer->leaving_cancels);
}

/* Reads at most one request, so that a client that pipelines takes turns with the others. */
static void advance(void *context)
{
    struct http_peer *peer = context;
    if (stream_unsent(peer->stream) == 0)
        on_output_taken(peer);
    if (peer->state == READING)
        read_request(peer);

    /* Reading goes on during pieces, to see the client leave. If that brings too much, it is thrown away. */
    size_t unread = stream_input(peer->stream).size;
    peer->is_last |= peer->in_pieces && unread >= MAX_PIPELINED;
    if (peer->is_last) {
        stream_consume(peer->stream, unread);
        peer->discarded += unread;
    }
    stream_set_reading(peer->stream, peer->is_last || unread < MAX_PIPELINED);
    http_peer_hold(peer, 0);
    if (is_over(peer))
        connection_close(&peer->connection);
}

static void on_broken(void *peer, const struct error *error)
{
    (void)error;
    connection_close(http_peer_connection(peer));
}

static void finish(struct connection *connection)
{
    struct http_peer *peer = CONTAINER_OF(connection, struct http_peer, connection);
    if (peer->state == READING)
        set_state(peer, LINGERING);
    peer->is_last = true;
    peer->leaving_cancels = false;
    stream_end_input(peer->stream);
    stream_wake(peer->stream);
}

static void on_closed(struct connection *connection)
{
    AUTO_FREE struct http_peer *peer = CONTAINER_OF(connection, struct http_peer, connection);
    if (peer->call != NULL)
        peer->watcher->gone(peer->call);
    stream_free(peer->stream);
    http_reader_clear(&peer->reader);
    buffer_free(&peer->headers);
}

static bool on_accepted(void *context, struct connections *all, int fd)
{
    static const struct stream_events events = {advance, on_broken};
    const struct http_handler *handler = context;
    const struct listener *listener = handler->listener;
    struct error error;
    struct http_peer *peer = calloc(1, sizeof *peer);
    if (peer != NULL)
        peer->stream =
            stream_create(listener->loop, fd, fd, listener->config->client_timeout, &events, peer, &error);
    if (peer == NULL || peer->stream == NULL) {
        free(peer);
        return false;
    }
    peer->handler = handler;
    connection_add(all, &peer->connection, fd);
    set_state(peer, READING);
    return true;
}

struct connections *http_listen(struct http_handler *handler, struct error *error)
{
    static const struct connection_events events = {on_accepted, finish, .closed = on_closed};
    return connections_create(handler->listener, SIZE_MAX, &events, handler, error);
}
