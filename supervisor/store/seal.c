#include "supervisor/store/seal.h"

#include <xxhash.h>

enum {
    CHECKSUM_SIZE = sizeof(XXH64_canonical_t),
    HEAD_SIZE = CHECKSUM_SIZE + 1,
    METHOD_PLAIN = 0,
    METHOD_ZSTD = 1,
    LEVEL = 1,
    SMALLEST_COMPRESSED = 4096, /* below a page, compressing costs more time than writing */
    SAMPLE_SIZE = 2048,
    SAMPLE_COUNT = 3,
    SMALLEST_SAMPLED = 16 * SAMPLE_SIZE
};

void sealer_free(struct sealer *sealer)
{
    ZSTD_freeCCtx(sealer->compressor);
    ZSTD_freeDCtx(sealer->decompressor);
    *sealer = (struct sealer){0};
}

/* Returns the compressed size, or 0 unless that saves an eighth. `room` has the size of `data`. */
static size_t shrink(struct sealer *sealer, struct bytes data, uint8_t *room)
{
    if (sealer->compressor == NULL && (sealer->compressor = ZSTD_createCCtx()) == NULL)
        return 0;
    size_t size = ZSTD_compressCCtx(sealer->compressor, room, data.size, data.data, data.size, LEVEL);
    return ZSTD_isError(size) || size > data.size - data.size / 8 ? 0 : size;
}

static bool looks_compressible(struct sealer *sealer, struct bytes data, uint8_t *room)
{
    if (data.size < SMALLEST_SAMPLED)
        return data.size >= SMALLEST_COMPRESSED;
    size_t stride = data.size / SAMPLE_COUNT;
    for (size_t i = 0; i < SAMPLE_COUNT; i++)
        if (shrink(sealer, bytes_of(data.data + i * stride + stride / 2, SAMPLE_SIZE), room) > 0)
            return true;
    return false;
}

static XXH64_canonical_t checksum(struct bytes sealed)
{
    XXH64_canonical_t sum;
    XXH64_canonicalFromHash(&sum, XXH3_64bits(sealed.data + CHECKSUM_SIZE, sealed.size - CHECKSUM_SIZE));
    return sum;
}

void seal(struct sealer *sealer, struct bytes data, struct buffer *out)
{
    uint8_t *head = buffer_reserve(out, HEAD_SIZE + data.size);
    if (head == NULL)
        return;
    uint8_t *payload = head + HEAD_SIZE;
    size_t size = looks_compressible(sealer, data, payload) ? shrink(sealer, data, payload) : 0;
    head[CHECKSUM_SIZE] = size > 0 ? METHOD_ZSTD : METHOD_PLAIN;
    if (size == 0 && data.size > 0) {
        memcpy(payload, data.data, data.size);
        size = data.size;
    }
    XXH64_canonical_t sum = checksum(bytes_of(head, HEAD_SIZE + size));
    memcpy(head, &sum, sizeof sum);
    out->size += HEAD_SIZE + size;
}

static bool expand(struct sealer *sealer, struct bytes frame, struct buffer *out)
{
    unsigned long long size = ZSTD_getFrameContentSize(frame.data, frame.size);
    if (size > GIB) /* as are the values that stand for errors */
        return false;
    if (sealer->decompressor == NULL)
        sealer->decompressor = ZSTD_createDCtx();
    uint8_t *room = buffer_reserve(out, size);
    if (room == NULL || sealer->decompressor == NULL) {
        out->failed = true;
        return true;
    }
    if (ZSTD_decompressDCtx(sealer->decompressor, room, size, frame.data, frame.size) != size)
        return false;
    out->size += size;
    return true;
}

bool unseal(struct sealer *sealer, struct bytes sealed, struct buffer *out)
{
    if (sealed.size < HEAD_SIZE)
        return false;
    XXH64_canonical_t sum = checksum(sealed);
    if (memcmp(&sum, sealed.data, sizeof sum) != 0)
        return false;
    uint8_t method = sealed.data[CHECKSUM_SIZE];
    bytes_skip(&sealed, HEAD_SIZE);
    if (method != METHOD_PLAIN)
        return method == METHOD_ZSTD && expand(sealer, sealed, out);
    buffer_append_bytes(out, sealed);
    return true;
}
