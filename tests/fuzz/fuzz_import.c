/*
 * The check that an imported snapshot gets. An input is tried as a stream, and as records with "~~" between
 * them, each a kind's number and then its contents. Where the stream is cut into pieces must not matter.
 */
#include "tests/fuzz/sealed.h"
#include "worker/snapshot/stream/check.h"

static bool check_in_pieces(struct bytes stream, size_t piece_size, struct buffer *summary)
{
    struct error error;
    struct pieces pieces = {stream, piece_size};
    AUTO_READER struct reader reader = {.source = sealed_next_piece, .context = &pieces, .error = &error};
    struct header header;
    bool valid = reader_start(&reader, &header) && check_snapshot(&reader, &header, summary);
    REQUIRE(valid ? wire_check(buffer_bytes(summary), &error) : error.code == ERROR_BAD_SNAPSHOT);
    return valid;
}

static bool check(struct bytes stream)
{
    AUTO_BUFFER struct buffer whole = {0};
    AUTO_BUFFER struct buffer cut = {0};
    bool valid = check_in_pieces(stream, SIZE_MAX, &whole);
    REQUIRE(check_in_pieces(stream, 1 + stream.size % 61, &cut) == valid);
    REQUIRE(bytes_equal(buffer_bytes(&whole), buffer_bytes(&cut)));
    return valid;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check(bytes_of(data, size));
    AUTO_SEALED struct sealed sealed = {0};
    for (struct bytes input = bytes_of(data, size); input.size > 0;) {
        enum record_kind kind = input.data[0] % RECORD_KIND_COUNT;
        bytes_skip(&input, 1);
        sealed_add(&sealed, kind, fuzz_take_part(&input, "~~"));
    }
    struct bytes stream = sealed_finish(&sealed);
    if (check(stream)) {
        REQUIRE(!check(bytes_head(stream, stream.size - 1 - size % stream.size)));
        sealed.stream.data[size * 7919 % stream.size] ^= (uint8_t)(1U << size % 8);
        REQUIRE(!check(stream));
    }
    return 0;
}
