/* export: a snapshot as a stream of bytes, in pieces. */
#include <inttypes.h>

#include "supervisor/methods/methods.h"
#include "supervisor/session/lease.h"

#define PIECE_SIZE (4 * MIB)
/* A piece is read in several jobs, so that other tenants' jobs can come between. */
#define READ_SIZE (512 * KIB)
#define READ_CHUNKS 256

struct piece {
    size_t cursor; /* the next chunk */
    struct buffer data;
};

static void release(void *piece)
{
    buffer_free(&((struct piece *)piece)->data);
}

static bool find_generation(struct request *request, struct store *store, struct error *error)
{
    struct piece *piece = request->work;
    struct store_generation *stored = &request->stored;
    int64_t number = wire_int(request_param(request, "generation"), STORE_NEWEST);
    piece->cursor = (size_t)wire_int(request_param(request, "cursor"), 0);
    if (!lease_note_use(request, request->session->name, store, error) ||
        !store_read_generation(store, session_store_name(request->session), number, stored, error))
        return false;
    if (stored->chunks.count == 0)
        return error_set(error, ERROR_UNKNOWN_GENERATION,
                         "generation %" PRId64
                         " of '%s' is the empty session, which has no snapshot to export",
                         stored->number, request->session->name);
    if (piece->cursor >= stored->chunks.count || (piece->cursor > 0 && number == STORE_NEWEST))
        return error_set(error, ERROR_BAD_PARAMS,
                         "export: pass the 'cursor' and the 'generation' of the last piece");
    return true;
}

static bool is_whole(const struct request *request)
{
    const struct piece *piece = request->work;
    return piece->cursor == request->stored.chunks.count || piece->data.size >= PIECE_SIZE;
}

static bool read_chunks(struct request *request, struct store *store, struct error *error)
{
    struct piece *piece = request->work;
    const struct store_generation *stored = &request->stored;
    size_t goal = piece->data.size + READ_SIZE;
    for (size_t count = 0; count < READ_CHUNKS && !is_whole(request) && piece->data.size < goal; count++)
        if (!store_read_chunk(store, stored->session_id, stored->chunks.ids[piece->cursor++], &piece->data,
                              error))
            return false;
    return !piece->data.failed || error_no_memory(error);
}

static void read_on(struct request *request)
{
    const struct piece *piece = request->work;
    if (!is_whole(request)) {
        request_store(request, read_chunks, read_on);
        return;
    }
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_int(&out, "generation", request->stored.number);
    wire_add_int(&out, "size", (int64_t)request->stored.size);
    if (piece->cursor < request->stored.chunks.count)
        wire_add_int(&out, "cursor", (int64_t)piece->cursor);
    else
        wire_put_nil(wire_add_key(&out, "cursor"));
    wire_add_bin(&out, "data", buffer_bytes(&piece->data));
    request_reply(request);
}

static void begin(struct request *request)
{
    request_store(request, find_generation, read_on);
}

void method_export(struct request *request)
{
    if (request_work(request, sizeof(struct piece), release, &request->error) == NULL)
        request_fail_noted(request);
    else
        request_then(request, request_param(request, "generation").size == 0 ? NEED_SAVED : 0, begin);
}
