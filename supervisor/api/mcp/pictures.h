/*
 * The pictures of one reply. A model's endpoint refuses a request over an image that is too large or damaged,
 * and then every later one, since each repeats the conversation. So every picture first goes through a script
 * that decodes it, and shrinks it if need be. That has a session of its own: the supervisor decodes no image,
 * and the model's session is neither changed nor put at risk.
 */
#ifndef SUPERVISOR_API_MCP_PICTURES_H
#define SUPERVISOR_API_MCP_PICTURES_H

#include "policy/common/error.h"

enum {
    MCP_MAX_PICTURES = 16
};

struct mcp_pictures {
    struct buffer data; /* one after another */
    size_t sizes[MCP_MAX_PICTURES];
    size_t count;
};

/* By how the data starts. NULL if it is not of a type that models take. */
const char *mcp_picture_type(struct bytes data);
/* There must be room for another. */
void mcp_pictures_add(struct mcp_pictures *pictures, struct bytes data);
/* Moves the pictures into params for service_run_code. */
void mcp_pictures_put_script(struct mcp_pictures *pictures, struct buffer *params);
/* From the script's reply, appends notes to `text`, and to `images` JSON blocks that each follow a comma. */
void mcp_pictures_describe(struct buffer *text, struct buffer *images, const struct error *error,
                           struct bytes result);

#endif
