#include "supervisor/api/mcp/pictures.h"

#include <assert.h>
#include <stdio.h>

#include "policy/protocol/wire.h"
#include "supervisor/json/base64.h"

/* For all of a reply's pictures. Endpoints take 5 MiB of base64, and this leaves 1 MiB of that for text. */
#define ROOM (3 * MIB)
/* In pixels. Endpoints take more, but only until the conversation has 20 images. */
#define MAX_SIDE 2000

const char *mcp_picture_type(struct bytes data)
{
    static const struct {
        const char *magic, *type;
    } formats[] = {{"\x89PNG\r\n\x1a\n", "image/png"},
                   {"\xff\xd8\xff", "image/jpeg"},
                   {"GIF87a", "image/gif"},
                   {"GIF89a", "image/gif"}};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (bytes_is(bytes_head(data, strlen(formats[i].magic)), formats[i].magic))
            return formats[i].type;
    return NULL;
}

void mcp_pictures_add(struct mcp_pictures *pictures, struct bytes data)
{
    assert(pictures->count < MCP_MAX_PICTURES);
    pictures->sizes[pictures->count++] = data.size;
    buffer_append_bytes(&pictures->data, data);
}

void mcp_pictures_put_script(struct mcp_pictures *pictures, struct buffer *params)
{
    AUTO_BUFFER struct buffer data = buffer_take(&pictures->data);
    AUTO_BUFFER struct buffer code = {0};
    struct wire_map map = wire_begin_map(params);
    buffer_printf(&code, "from _cellkeep.pictures import main\nmain([");
    wire_put_array(wire_add_key(&map, "fetch_files"), pictures->count);
    for (size_t i = 0; i < pictures->count; i++) {
        char name[24];
        snprintf(name, sizeof name, "%zu", i);
        wire_put_string(params, name);
        buffer_printf(&code, "%zu, ", pictures->sizes[i]);
    }
    buffer_printf(&code, "], %d, %zu)\n", MAX_SIDE, (size_t)ROOM);
    wire_add_text(&map, "code", buffer_bytes(&code));
    wire_add_bin(&map, "stdin", buffer_bytes(&data));
    wire_begin_map(wire_add_key(&map, "limits"));
    wire_begin_map(wire_add_key(&map, "files"));
    params->failed |= data.failed || code.failed;
}

void mcp_pictures_describe(struct buffer *text, struct buffer *images, const struct error *error,
                           struct bytes result)
{
    if (error != NULL || !bytes_is(wire_text(wire_get(result, "status")), "ok")) {
        struct bytes cause = error != NULL ? bytes_of_string(error->message)
                                           : wire_text(wire_get(wire_get(result, "error"), "message"));
        buffer_printf(text,
                      "[no picture is shown, as the sandbox that checks and shrinks them failed: %.*s]\n",
                      BYTES_FORMAT(bytes_head(cause, KIB)));
        return;
    }
    buffer_append_bytes(text, bytes_head(wire_text(wire_get(result, "stdout")), 8 * KIB));
    size_t room = ROOM;
    struct wire_items files = wire_items_of(wire_get(result, "files"));
    for (struct bytes name, file; wire_next_pair(&files, &name, &file);) {
        struct bytes data = wire_data(file);
        const char *type = mcp_picture_type(data);
        /* The script's worker has decoded a tenant's data, and so is not trusted either. */
        if (type == NULL || data.size > room) {
            buffer_printf(text, "[a picture is not shown: it could not be made to fit]\n");
            continue;
        }
        room -= data.size;
        buffer_printf(images, ",{\"type\":\"image\",\"mimeType\":\"%s\",\"data\":\"", type);
        base64_encode(images, data);
        buffer_printf(images, "\"}");
    }
}
