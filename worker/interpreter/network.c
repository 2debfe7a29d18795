#include "worker/embed.h"

#include "worker/interpreter/network.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "policy/protocol/control.h"
#include "policy/protocol/proxy.h"
#include "worker/runtime/plain.h"

static int listen_for_proxy(void)
{
    const struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(PROXY_PORT), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    AUTO_CLOSE int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool listens = listener >= 0 && bind(listener, (const struct sockaddr *)&address, sizeof address) == 0 &&
                   listen(listener, SOMAXCONN) == 0;
    return listens ? take_fd(&listener) : -1;
}

/* Other sessions have the same open file, so its position is left alone. */
static bool copy_certificates(int source)
{
    AUTO_CLOSE int copy = open(PROXY_CERTIFICATES, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    struct stat status;
    if (source < 0 || copy < 0 || fstat(source, &status) != 0)
        return false;
    size_t size = (size_t)status.st_size;
    void *text = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, source, 0);
    if (text == MAP_FAILED)
        return false;
    bool is_copied = write(copy, text, size) == (ssize_t)size;
    munmap(text, size);
    return is_copied;
}

static bool set_variables(struct bytes settings)
{
    if (wire_get(settings, "variables").size == 0)
        return true;
    AUTO_DECREF PyObject *variables = plain_unpack(wire_get(settings, "variables"));
    AUTO_DECREF PyObject *placeholders =
        variables != NULL ? plain_unpack(wire_get(settings, "placeholders")) : NULL;
    AUTO_DECREF PyObject *done = placeholders != NULL ? embed_call("_cellkeep.environment", "set_network",
                                                                   "(OO)", variables, placeholders)
                                                      : NULL;
    PyErr_Clear();
    return done != NULL;
}

void network_join(struct channel *channel, struct bytes settings)
{
    /* Otherwise a descriptor that has come is the request's. */
    bool has_certificates = wire_bool(wire_get(settings, "has_certificates"), false);
    AUTO_CLOSE int certificates = has_certificates ? channel_take_attached(channel) : -1;
    bool is_ready = (!has_certificates || copy_certificates(certificates)) && set_variables(settings);
    AUTO_CLOSE int listener = is_ready ? listen_for_proxy() : -1;
    /* A control message is its kind and a body, so with this body it is an empty frame. */
    uint8_t size[FRAME_HEADER_SIZE - 1] = {0};
    struct error error;
    if (!control_send(channel->fd, FRAME_LISTENER, &(struct buffer){.data = size, .size = sizeof size},
                      &(struct control_fds){{listener}, listener >= 0}, &error))
        _exit(EXIT_FAILURE);
}
