#include "policy/protocol/frame.h"

#include "policy/protocol/wire.h"

#define RAW WIRE_ABSENT

static const struct {
    const char *name;
    enum wire_type type;
    size_t min, max;
} kinds[FRAME_KIND_END] = {
    [FRAME_READY] = {"READY", WIRE_MAP, 1, 4 * KIB},
    [FRAME_REQUEST] = {"REQUEST", WIRE_MAP, 1, WIRE_MAX_SIZE},
    [FRAME_REPLY] = {"REPLY", WIRE_MAP, 1, WIRE_MAX_SIZE},
    [FRAME_REFUSAL] = {"REFUSAL", WIRE_MAP, 1, 4 * KIB},
    [FRAME_DATA] = {"DATA", RAW, 1, FRAME_MAX_DATA},
    [FRAME_END] = {"END", RAW, 0, 0},
    [FRAME_REUSE] = {"REUSE", WIRE_ARRAY, 1, 32},
    [FRAME_HOST_CALL] = {"HOST_CALL", WIRE_MAP, 1, WIRE_MAX_SIZE},
    [FRAME_HOST_REPLY] = {"HOST_REPLY", WIRE_MAP, 1, WIRE_MAX_SIZE},
    [FRAME_TRACEBACK] = {"TRACEBACK", RAW, 0, 64 * KIB},
    [FRAME_OUTPUT] = {"OUTPUT", WIRE_MAP, 1, FRAME_MAX_DISPLAYS},
    [FRAME_STREAMS] = {"STREAMS", RAW, 0, 0},
    [FRAME_FETCH] = {"FETCH", WIRE_ARRAY, 1, 32},
    [FRAME_NETWORK] = {"NETWORK", WIRE_MAP, 1, WIRE_MAX_SIZE},
    [FRAME_LISTENER] = {"LISTENER", RAW, 0, 0},
    [FRAME_ENVIRONMENT] = {"ENVIRONMENT", WIRE_MAP, 1, WIRE_MAX_SIZE},
};

const char *frame_name(enum frame_kind kind)
{
    return kinds[kind].name;
}

void frame_write_header(uint8_t header[FRAME_HEADER_SIZE], enum frame_kind kind, size_t size)
{
    header[0] = (uint8_t)kind;
    for (size_t i = FRAME_HEADER_SIZE - 1; i > 0; i--, size >>= 8)
        header[i] = (uint8_t)size;
}

bool frame_read_header(const uint8_t header[FRAME_HEADER_SIZE], struct frame *frame, struct error *error)
{
    if (header[0] < FRAME_READY || header[0] >= FRAME_KIND_END)
        return error_set(error, ERROR_BAD_MESSAGE, "%u is not a kind of frame", header[0]);
    *frame = (struct frame){.kind = header[0]};
    for (size_t i = 1; i < FRAME_HEADER_SIZE; i++)
        frame->payload.size = frame->payload.size << 8 | header[i];
    return frame_check_size(frame, error);
}

bool frame_check_size(const struct frame *frame, struct error *error)
{
    if (frame->payload.size < kinds[frame->kind].min)
        return error_set(error, ERROR_BAD_MESSAGE, "a %s frame cannot be empty", frame_name(frame->kind));
    if (frame->payload.size > kinds[frame->kind].max)
        return error_set(error, ERROR_TOO_LARGE, "a %s frame of %zu bytes is larger than the limit of %zu",
                         frame_name(frame->kind), frame->payload.size, kinds[frame->kind].max);
    return true;
}

bool frame_check_payload(const struct frame *frame, struct error *error)
{
    enum wire_type type = kinds[frame->kind].type;
    if (type == RAW)
        return true;
    if (!wire_check(frame->payload, error))
        return error_prefix(error, "in a %s frame", frame_name(frame->kind));
    if (wire_type_of(frame->payload) != type)
        return error_set(error, ERROR_BAD_MESSAGE, "a %s frame must hold %s", frame_name(frame->kind),
                         type == WIRE_MAP ? "a map" : "an array");
    return true;
}
