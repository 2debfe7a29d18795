#include "supervisor/server/http_peer.h"

#include <sys/queue.h>

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>

#include "policy/clock.h"
#include "policy/wire.h"
#include "supervisor/server/listener.h"

#define MOST_PEERS 4096
#define MOST_HEADERS_SIZE (16 * KIB)
/* Requests not yet answered and replies not yet taken, over all connections. */
#define MOST_HELD (1 * GIB)
#define CONGESTED (1 * MIB)

struct http_peer {
    TAILQ_ENTRY(http_peer) link;
    struct http_peers *peers;
    struct bufferevent *socket;
    struct evhttp_connection *connection; /* NULL until the timer's first turn */
    struct event *timer;
    size_t held;
    bool doomed;
    bool owed; /* a reply, which has not all been taken */

    struct evhttp_request *request; /* while it is the handler's */
    const void *owner;              /* of the reply that is owed, or NULL */
    bool in_pieces;
    const struct http_peer_events *events;
    void *context;
};

struct http_peers {
    struct evhttp *http;
    double patience;
    http_handler *handler;
    void *context;
    TAILQ_HEAD(, http_peer) all; /* least recently answered first */
    size_t count, held, owed;
    bool *drained;
};

static void set_owed(struct http_peer *peer, bool owed)
{
    struct http_peers *peers = peer->peers;
    peers->owed = peers->owed - peer->owed + owed;
    peer->owed = owed;
    peer->owner = NULL;
    if (peers->drained != NULL)
        *peers->drained = peers->owed == 0;
}

static void set_held(struct http_peer *peer, size_t held)
{
    peer->peers->held = peer->peers->held - peer->held + held;
    peer->held = held;
}

/* The timer closes it, since libevent may be in the middle of using it now. */
static void doom(struct http_peer *peer)
{
    set_held(peer, 0);
    peer->peers->count -= !peer->doomed;
    peer->doomed = true;
    event_active(peer->timer, EV_TIMEOUT, 0);
}

static void start_patience(struct http_peer *peer)
{
    struct timeval patience = clock_interval(peer->peers->patience);
    if (peer->peers->patience > 0 && !peer->doomed)
        evtimer_add(peer->timer, &patience);
}

/* Under pressure the connection that holds the most goes. To spare those that wait for a reply would let one
 * tenant shut out the rest. */
static void hold(struct http_peer *peer, size_t size)
{
    if (!peer->doomed)
        set_held(peer, peer->held + size);
    if (peer->peers->held <= MOST_HELD)
        return;
    struct http_peer *largest = peer;
    struct http_peer *other;
    TAILQ_FOREACH (other, &peer->peers->all, link)
        if (other->held > largest->held)
            largest = other;
    doom(largest);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *peer)
{
    (void)input;
    if (change->n_added > 0)
        hold(peer, change->n_added);
}

static void release(struct http_peer *peer)
{
    set_owed(peer, false);
    set_held(peer, 0);
    peer->peers->count -= !peer->doomed;
    TAILQ_REMOVE(&peer->peers->all, peer, link);
    evbuffer_remove_cb(bufferevent_get_input(peer->socket), on_input, peer);
    bufferevent_decref(peer->socket);
    event_free(peer->timer);
    free(peer);
}

static void on_closed(struct evhttp_connection *connection, void *context)
{
    (void)connection;
    struct http_peer *peer = context;
    /* After a failed write, libevent leaves an unfinished request for us to free. */
    if (peer->request != NULL && evhttp_request_get_connection(peer->request) == NULL)
        evhttp_request_free(peer->request);
    if (peer->events != NULL)
        peer->events->gone(peer->context);
    release(peer);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct http_peer *peer = context;
    if (peer->connection == NULL) {
        /* libevent 2.1 has no callback for a new connection, but makes it the argument of its socket's
         * callbacks. */
        bufferevent_getcb(peer->socket, NULL, NULL, NULL, (void **)&peer->connection);
        if (peer->connection == NULL) {
            release(peer);
            return;
        }
        evhttp_connection_set_closecb(peer->connection, on_closed, peer);
        start_patience(peer);
        if (!peer->doomed)
            return;
    }
    evhttp_connection_free(peer->connection);
}

static void make_room(struct http_peers *peers)
{
    struct http_peer *oldest;
    TAILQ_FOREACH (oldest, &peers->all, link) {
        if (!oldest->owed && !oldest->doomed) {
            doom(oldest);
            return;
        }
    }
}

/* If this fails, libevent makes a socket of its own, whose requests on_request refuses. */
static struct bufferevent *on_accepted(struct event_base *loop, void *context)
{
    struct http_peers *peers = context;
    struct http_peer *peer = calloc(1, sizeof *peer);
    if (peer == NULL)
        return NULL;
    peer->peers = peers;
    peer->timer = evtimer_new(loop, on_timer, peer);
    peer->socket = peer->timer != NULL ? bufferevent_socket_new(loop, -1, 0) : NULL;
    if (peer->socket == NULL) {
        if (peer->timer != NULL)
            event_free(peer->timer);
        free(peer);
        return NULL;
    }
    bufferevent_incref(peer->socket);
    TAILQ_INSERT_TAIL(&peers->all, peer, link);
    event_active(peer->timer, EV_TIMEOUT, 0);
    if (++peers->count > MOST_PEERS)
        make_room(peers);
    if (evbuffer_add_cb(bufferevent_get_input(peer->socket), on_input, peer) == NULL)
        doom(peer);
    return peer->socket;
}

static void on_taken(struct evhttp_request *request, void *context)
{
    (void)request;
    struct http_peer *peer = context;
    set_owed(peer, false);
    set_held(peer, peer->doomed ? 0 : evbuffer_get_length(bufferevent_get_input(peer->socket)));
    start_patience(peer);
    TAILQ_REMOVE(&peer->peers->all, peer, link);
    TAILQ_INSERT_TAIL(&peer->peers->all, peer, link);
}

static struct http_peer *peer_of(struct http_peers *peers, struct evhttp_request *request)
{
    struct http_peer *peer;
    TAILQ_FOREACH (peer, &peers->all, link)
        if (peer->connection == evhttp_request_get_connection(request))
            break;
    return peer;
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct http_peers *peers = context;
    struct http_peer *peer = peer_of(peers, request);
    if (peer == NULL || peer->doomed) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
        return;
    }
    evtimer_del(peer->timer);
    set_owed(peer, true);
    peer->request = request;
    peer->in_pieces = false;
    evhttp_request_set_on_complete_cb(request, on_taken, peer);
    peers->handler(peers->context, peer, request);
}

bool http_peer_claim(struct http_peer *peer, const void *owner, struct error *error)
{
    size_t count = 0;
    const struct http_peer *other;
    TAILQ_FOREACH (other, &peer->peers->all, link)
        count += other->owner == owner;
    if (count >= MOST_PEERS / 2)
        return error_set(error, ERROR_OVERLOADED,
                         "the tenant has %d HTTP requests under way, which is its share; try again later",
                         MOST_PEERS / 2);
    peer->owner = owner;
    return true;
}

void http_peer_watch(struct http_peer *peer, const struct http_peer_events *events, void *context)
{
    peer->events = events;
    peer->context = context;
}

void http_peer_add_header(struct http_peer *peer, const char *name, const char *value)
{
    if (evhttp_add_header(evhttp_request_get_output_headers(peer->request), name, value) != 0)
        doom(peer);
}

/* Leaves `body` in the request's output buffer. */
static bool fill(struct http_peer *peer, const char *type, const struct buffer *body)
{
    if (!peer->in_pieces) {
        http_peer_add_header(peer, "Content-Type", type);
        /* A browser must never take a tenant's file for a page. */
        http_peer_add_header(peer, "X-Content-Type-Options", "nosniff");
    }
    if (body->failed || (body->size > 0 && evbuffer_add(evhttp_request_get_output_buffer(peer->request),
                                                        body->data, body->size) != 0))
        doom(peer);
    return !peer->doomed;
}

static void on_piece_taken(struct evhttp_connection *connection, void *context)
{
    (void)connection;
    struct http_peer *peer = context;
    if (!peer->doomed)
        evtimer_del(peer->timer);
    if (peer->events != NULL && peer->events->drained != NULL)
        peer->events->drained(peer->context);
}

bool http_peer_send_piece(struct http_peer *peer, const char *type, const struct buffer *piece)
{
    if (!peer->in_pieces && fill(peer, type, &(struct buffer){0}))
        evhttp_send_reply_start(peer->request, HTTP_OK, NULL);
    peer->in_pieces = true;
    if (fill(peer, type, piece))
        evhttp_send_reply_chunk_with_cb(peer->request, evhttp_request_get_output_buffer(peer->request),
                                        on_piece_taken, peer);
    bool keeps_up = evbuffer_get_length(bufferevent_get_output(peer->socket)) < CONGESTED;
    if (!keeps_up)
        start_patience(peer);
    return keeps_up;
}

void http_peer_reply(struct http_peer *peer, int status, const char *type, const struct buffer *body)
{
    peer->events = NULL;
    if (!fill(peer, type, body))
        return;
    struct evhttp_request *request = take_pointer(&peer->request);
    start_patience(peer);
    set_held(peer, 0);
    hold(peer, body->size);
    if (peer->in_pieces) {
        evhttp_send_reply_chunk(request, evhttp_request_get_output_buffer(request));
        evhttp_send_reply_end(request);
    } else {
        evhttp_send_reply(request, status, NULL, NULL);
    }
}

struct http_peers *http_peers_create(struct event_base *loop, int fd, double patience, http_handler *handler,
                                     void *context, struct error *error)
{
    struct evconnlistener *listener = listener_create(loop, fd, NULL, NULL, error);
    if (listener == NULL)
        return NULL;
    struct http_peers *peers = malloc(sizeof *peers);
    struct evhttp *http = evhttp_new(loop);
    if (peers == NULL || http == NULL || evhttp_bind_listener(http, listener) == NULL) {
        if (http != NULL)
            evhttp_free(http);
        evconnlistener_free(listener);
        free(peers);
        error_no_memory(error);
        return NULL;
    }
    *peers = (struct http_peers){.http = http, .patience = patience, .handler = handler, .context = context};
    TAILQ_INIT(&peers->all);

    evhttp_set_max_headers_size(http, MOST_HEADERS_SIZE);
    evhttp_set_max_body_size(http, WIRE_MAX_SIZE);
    /* The handler refuses a wrong verb itself, as libevent would call that the server's fault. */
    evhttp_set_allowed_methods(http, UINT16_MAX);
    evhttp_set_bevcb(http, on_accepted, peers);
    evhttp_set_gencb(http, on_request, peers);
    return peers;
}

void http_peers_drain(struct http_peers *peers, bool *drained)
{
    peers->drained = drained;
    *drained = peers->owed == 0;
}

void http_peers_free(struct http_peers *peers)
{
    peers->drained = NULL;
    evhttp_free(peers->http);
    while (!TAILQ_EMPTY(&peers->all))
        release(TAILQ_FIRST(&peers->all));
    free(peers);
}
