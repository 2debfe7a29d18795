#include "supervisor/api/rpc/socket.h"

#include <inttypes.h>
#include <sys/socket.h>

#include "policy/protocol/wire.h"
#include "supervisor/api/access.h"
#include "supervisor/api/rpc/rpc.h"

/* Clients that have not shown who they are. The oldest makes room for a new one. */
#define MAX_UNAUTHENTICATED 256

struct socket_client {
    struct connection connection;
    const struct config *config;
    struct rpc *rpc;
    struct credential credential; /* by which it is its tenant's */
};

static const struct tenant *join_tenant(struct socket_client *client, const struct tenant *tenant,
                                        struct error *error)
{
    if (tenant == NULL || connection_is_of(&client->connection, tenant))
        return tenant;
    if (tenant->max_connections != 0 &&
        connections_claimed_by(client->connection.all, tenant) >= tenant->max_connections) {
        error_set(error, ERROR_OVERLOADED,
                  "the tenant has its limit of %" PRIu64 " connections (max_connections)",
                  tenant->max_connections);
        return NULL;
    }
    return connection_claim(&client->connection, tenant, error) ? tenant : NULL;
}

static const struct tenant *identify(void *context, struct bytes params, struct error *error)
{
    struct socket_client *client = context;
    if (client->connection.tenant != NULL && !wire_is_given(wire_get(params, "token")))
        return client->connection.tenant;
    struct credential shown = access_read_hello(params, client->credential.uid);
    const struct tenant *tenant =
        join_tenant(client, access_by_credential(client->config, &shown, error), error);
    if (tenant != NULL)
        client->credential = shown;
    return tenant;
}

static bool is_still_allowed(struct connection *connection)
{
    const struct socket_client *client = CONTAINER_OF(connection, struct socket_client, connection);
    struct error refusal;
    return connection_is_of(connection, access_by_credential(client->config, &client->credential, &refusal));
}

static void on_finished(void *client, const struct error *error)
{
    (void)error;
    connection_close(&((struct socket_client *)client)->connection);
}

static void finish(struct connection *connection)
{
    rpc_end_input(CONTAINER_OF(connection, struct socket_client, connection)->rpc);
}

static void on_closed(struct connection *connection)
{
    AUTO_FREE struct socket_client *client = CONTAINER_OF(connection, struct socket_client, connection);
    rpc_free(client->rpc);
}

static bool on_accepted(void *context, struct connections *all, int fd)
{
    const struct listener *listener = context;
    struct ucred peer;
    struct error error;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return false;
    struct socket_client *client = malloc(sizeof *client);
    if (client == NULL)
        return false;
    *client = (struct socket_client){.config = listener->config, .credential.uid = peer.uid};
    connection_add(all, &client->connection, fd);
    struct rpc_setup setup = {
        .loop = listener->loop,
        .service = listener->service,
        .input = fd,
        .output = fd,
        .tenant = join_tenant(client, access_by_uid(listener->config, peer.uid, &error), &error),
        .connection = &client->connection,
        .timeout = listener->config->client_timeout,
        .identify = identify,
        .finished = on_finished,
        .context = client,
    };
    if ((client->rpc = rpc_create(&setup, &error)) == NULL)
        connection_close(&client->connection);
    return true;
}

struct connections *socket_listen(struct listener *listener, struct error *error)
{
    static const struct connection_events events = {on_accepted, finish, on_closed, is_still_allowed};
    return connections_create(listener, MAX_UNAUTHENTICATED, &events, listener, error);
}
