#include "supervisor/api/server.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "supervisor/api/access.h"

#define MAX_HTTP_CONNECTIONS 4096
#define SOCKET_FLAGS (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

static bool is_abandoned(const struct sockaddr_un *address)
{
    struct stat status;
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCKET_FLAGS, 0);
    return probe >= 0 && lstat(address->sun_path, &status) == 0 && S_ISSOCK(status.st_mode) &&
           connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 && errno == ECONNREFUSED;
}

/* In place of a socket that nobody listens on. It is private, unless there are tenants. */
static bool bind_unix(struct config *config, int *fd, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(config->socket) >= sizeof address.sun_path)
        return error_set(error, ERROR_USAGE, "a socket's path is at most %zu bytes, and '%s' is longer",
                         sizeof address.sun_path - 1, config->socket);
    snprintf(address.sun_path, sizeof address.sun_path, "%s", config->socket);
    if (is_abandoned(&address))
        unlink(address.sun_path);

    *fd = socket(AF_UNIX, SOCKET_FLAGS, 0);
    /* The mask gives the socket its mode as it is made. No other thread runs yet to be affected. */
    mode_t mask = umask(config->has_tenants ? 0111 : 0177);
    bool bound = *fd >= 0 && bind(*fd, (struct sockaddr *)&address, sizeof address) == 0;
    umask(mask);
    if (!bound || listen(*fd, SOMAXCONN) != 0)
        return error_errno(error, ERROR_BAD_INPUT, "cannot listen on '%s'", config->socket);
    return config_add_output(config, config->socket, OUTPUT_TEMPORARY, error);
}

/* Names other than localhost are refused: what they stand for can change, and with it who can connect. */
static bool find_address(const struct config *config, struct addrinfo **address, struct error *error)
{
    const char *text = config->http;
    const char *colon = strrchr(text, ':');
    size_t bracket = colon != NULL && text[0] == '[' && colon[-1] == ']' ? 1 : 0;
    char host[INET6_ADDRSTRLEN] = "";
    if (colon != NULL)
        snprintf(host, sizeof host, "%.*s", (int)((size_t)(colon - text) - 2 * bracket), text + bracket);
    if (strcmp(host, "localhost") == 0)
        snprintf(host, sizeof host, "127.0.0.1");

    bool is_loopback;
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    size_t digits = colon != NULL ? strspn(colon + 1, "0123456789") : 0;
    if (digits == 0 || digits > 5 || strtol(colon + 1, NULL, 10) > UINT16_MAX ||
        !access_is_address(host, &is_loopback) || getaddrinfo(host, colon + 1, &hints, address) != 0)
        return error_set(error, ERROR_USAGE,
                         "'%s' is not an IP address and a port, such as 127.0.0.1:8080 or [::1]:8080", text);
    if (is_loopback || config->has_tenants)
        return true;
    freeaddrinfo(*address);
    return error_set(error, ERROR_USAGE,
                     "without tenants, anyone who reached %s could run code; listen on loopback, "
                     "such as 127.0.0.1:%s, or name tenants in a --config file",
                     text, colon + 1);
}

static bool bind_tcp(const struct config *config, int *fd, struct error *error)
{
    struct addrinfo *address;
    if (!find_address(config, &address, error))
        return false;
    const int on = 1;
    *fd = socket(address->ai_family, SOCKET_FLAGS, 0);
    /* Accepted sockets inherit TCP_NODELAY, without which a reply's body would wait on its head. */
    bool bound = (*fd >= 0 && setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                  setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
                  bind(*fd, address->ai_addr, address->ai_addrlen) == 0 && listen(*fd, SOMAXCONN) == 0) ||
                 error_errno(error, ERROR_BAD_INPUT, "cannot listen on %s", config->http);
    freeaddrinfo(address);
    return bound;
}

static void announce_url(int fd)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "?";
    char port[NI_MAXSERV] = "?";
    if (getsockname(fd, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    fprintf(stderr,
            address.ss_family == AF_INET6 ? "cellkeep: listening on http://[%s]:%s\n"
                                          : "cellkeep: listening on http://%s:%s\n",
            host, port);
}

bool server_bind(int sockets[2], struct config *config, struct error *error)
{
    return (config->http == NULL || bind_tcp(config, &sockets[SERVER_TCP], error)) &&
           (config->socket == NULL || bind_unix(config, &sockets[SERVER_UNIX], error));
}

struct server server_on(const int sockets[2], const struct config *config)
{
    return (struct server){.config = config,
                           .unix_listener.fd = sockets[SERVER_UNIX],
                           .tcp_listener.fd = sockets[SERVER_TCP],
                           .socket_drained = true,
                           .http_drained = true};
}

bool server_start(struct server *server, struct event_base *loop, struct service *service,
                  struct error *error)
{
    const struct config *config = server->config;
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0)
        return error_errno(error, ERROR_INTERNAL, "cannot read the limit on open files");
    /* Half is left to the workers. If there are two listeners, HTTP gets at most half of the rest. */
    size_t for_clients = descriptors.rlim_cur / 2;
    size_t for_http =
        config->http != NULL ? MIN(for_clients / (config->socket != NULL ? 2 : 1), MAX_HTTP_CONNECTIONS) : 0;

    server->service = service;
    service_observe(service, telemetry_observe, &server->telemetry);
    if (config->socket != NULL) {
        server->unix_listener =
            (struct listener){loop, service, config, server->unix_listener.fd, for_clients - for_http};
        if ((server->socket = socket_listen(&server->unix_listener, error)) == NULL)
            return false;
    }
    if (config->http != NULL) {
        server->tcp_listener = (struct listener){loop, service, config, server->tcp_listener.fd, for_http};
        if (!http_server_start(&server->http, &server->tcp_listener, &server->telemetry, error))
            return false;
    }
    return true;
}

void server_announce(const struct server *server)
{
    if (server->config->socket != NULL)
        fprintf(stderr, "cellkeep: listening on %s\n", server->config->socket);
    if (server->config->http != NULL)
        announce_url(server->tcp_listener.fd);
}

static void on_reloaded(void *context, const struct error *error, struct bytes result)
{
    struct server *server = context;
    server->reload = NULL;
    connections_review(server->socket);
    telemetry_log_reload(&server->telemetry, error, result);
    if (server->is_reload_due && !service_load(server->service).stopping)
        server_reload(server);
}

void server_reload(struct server *server)
{
    static const struct request_events events = {.reply = on_reloaded};
    struct error error;
    /* The file may have changed since that one read it. */
    server->is_reload_due = server->reload != NULL;
    if (server->reload == NULL &&
        (server->reload = service_reload(server->service, &events, server, &error)) == NULL)
        telemetry_log_reload(&server->telemetry, &error, BYTES_NONE);
}

void server_drain(struct server *server)
{
    if (server->socket != NULL)
        connections_drain(server->socket, &server->socket_drained);
    if (server->http.connections != NULL)
        connections_drain(server->http.connections, &server->http_drained);
}

void server_stop(struct server *server)
{
    connections_free(take_pointer(&server->socket));
    http_server_stop(&server->http);
}

void server_close(struct server *server)
{
    telemetry_free(&server->telemetry);
}
