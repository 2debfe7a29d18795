#include "worker/snapshot/stream/ledger.h"

const struct chunk *ledger_chunk(const struct ledger *ledger, size_t number)
{
    return number < ledger_chunk_count(ledger) ? &ARRAY_ITEMS(&ledger->chunks, struct chunk)[number] : NULL;
}

void ledger_add_record(struct ledger *ledger, struct checksum checksum)
{
    buffer_append(&ledger->checksums, &checksum, sizeof checksum);
}

struct checksum ledger_digest(const struct ledger *ledger, uint32_t first)
{
    struct bytes checksums = buffer_bytes(&ledger->checksums);
    bytes_skip(&checksums, first * sizeof(struct checksum));
    return format_checksum(RECORD_HEADER, 0, checksums);
}

struct chunk ledger_add_chunk(struct ledger *ledger, uint32_t first_record, size_t size)
{
    struct chunk chunk = {
        .size = (uint32_t)size,
        .first_record = first_record,
        .record_count = ledger_record_count(ledger) - first_record,
    };
    chunk.identity = chunk.record_count == 1 ? ARRAY_ITEMS(&ledger->checksums, struct checksum)[first_record]
                                             : ledger_digest(ledger, first_record);
    buffer_append(&ledger->chunks, &chunk, sizeof chunk);
    return chunk;
}

void ledger_copy_chunk(struct ledger *ledger, const struct ledger *source, const struct chunk *chunk)
{
    struct chunk copy = *chunk;
    copy.first_record = ledger_record_count(ledger);
    buffer_append(&ledger->checksums, ARRAY_ITEMS(&source->checksums, struct checksum) + chunk->first_record,
                  chunk->record_count * sizeof(struct checksum));
    buffer_append(&ledger->chunks, &copy, sizeof copy);
}

static bool is_same(const struct chunk *known, const struct chunk *chunk)
{
    return known != NULL && known->record_count == chunk->record_count && known->size == chunk->size &&
           checksum_equal(known->identity, chunk->identity);
}

static uint64_t key_of(const struct chunk *chunk)
{
    return format_get_number(chunk->identity.bytes, sizeof(uint64_t)) | 1;
}

bool ledger_find(struct ledger *ledger, const struct chunk *chunk, size_t *number)
{
    if (is_same(ledger_chunk(ledger, *number), chunk))
        return true;
    /* Backwards, so that the first of equal chunks wins. Without memory, chunks are only sent again. */
    const struct chunk *chunks = ARRAY_ITEMS(&ledger->chunks, struct chunk);
    if (chunks != NULL && ledger->numbers.count == 0)
        for (size_t i = ledger_chunk_count(ledger); i > 0; i--)
            if (!table_set(&ledger->numbers, key_of(&chunks[i - 1]), i))
                break;
    size_t found = table_get(&ledger->numbers, key_of(chunk));
    if (found == 0 || !is_same(ledger_chunk(ledger, found - 1), chunk))
        return false;
    *number = found - 1;
    return true;
}

void ledger_free(struct ledger *ledger)
{
    buffer_free(&ledger->checksums);
    buffer_free(&ledger->chunks);
    table_free(&ledger->numbers);
}
