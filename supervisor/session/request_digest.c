#include "supervisor/session/request_digest.h"

#include <xxhash.h>

/* Of each param. To decode all that a request can hold would stop the loop for seconds. */
#define MAX_DECODED_TOKENS 65536

static uint64_t add_bytes(uint64_t digest, struct bytes data)
{
    return XXH3_64bits_withSeed(data.data, data.size, digest);
}

/* Stored digests are compared on other machines. */
static uint64_t add_number(uint64_t digest, enum wire_type type, uint64_t number)
{
    uint8_t encoded[9] = {(uint8_t)type};
    for (size_t i = 0; i < 8; i++)
        encoded[1 + i] = (uint8_t)(number >> (8 * i));
    return add_bytes(digest, bytes_of(encoded, sizeof encoded));
}

static uint64_t number_of(const struct wire_token *token)
{
    switch (token->type) {
    case WIRE_BOOL:
        return token->boolean;
    case WIRE_INT:
    case WIRE_UINT:
    case WIRE_FLOAT:
        return token->unsigned_integer;
    case WIRE_EXT:
        return (uint8_t)token->extension;
    case WIRE_ARRAY:
    case WIRE_MAP:
        return token->count;
    default:
        return 0;
    }
}

static uint64_t add_param(uint64_t digest, const char *name, struct bytes value)
{
    digest = add_bytes(digest, bytes_of_string(name));
    struct wire_token token;
    for (size_t count = 0; count < MAX_DECODED_TOKENS && wire_read_token(&value, &token); count++) {
        digest = add_number(digest, token.type, number_of(&token));
        if (token.type == WIRE_STR || token.type == WIRE_BIN || token.type == WIRE_EXT)
            digest = add_bytes(digest, token.payload);
    }
    return value.size > 0 ? add_bytes(digest, value) : digest;
}

struct request_digest request_digest(const struct request *request, const struct method *method)
{
    const struct request_events *events = request->events;
    bool is_piece = events != NULL && events->whole_data != NULL;
    struct request_digest digest = {.rest = add_bytes(0, bytes_of_string(method->name))};
    if (is_piece)
        digest.rest = add_number(digest.rest, WIRE_UINT, events->whole_data(request->context));
    for (size_t i = 0; method->params[i].name != NULL; i++) {
        const char *name = method->params[i].name;
        if (!wire_is_given(request->given[i]) ||
            (is_piece && (strcmp(name, "data") == 0 || strcmp(name, "cursor") == 0)))
            continue;
        /* A sum, so that a later build may list the params in another order. */
        *(strcmp(name, "env") == 0 ? &digest.env : &digest.rest) += add_param(0, name, request->given[i]);
    }
    return digest;
}
