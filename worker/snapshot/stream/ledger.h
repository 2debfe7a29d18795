/* What a worker remembers of one snapshot: each record's checksum, and how the records fell into chunks. */
#ifndef WORKER_SNAPSHOT_STREAM_LEDGER_H
#define WORKER_SNAPSHOT_STREAM_LEDGER_H

#include "worker/snapshot/stream/format.h"
#include "worker/snapshot/table.h"

struct chunk {
    struct checksum identity;
    uint32_t size;
    uint32_t first_record;
    uint32_t record_count; /* 0 if it was cut inside a record, and so can never come again */
};

/* All zeros is an empty ledger. A failure to allocate shows in `ledger_failed`. */
struct ledger {
    struct buffer checksums; /* of struct checksum */
    struct buffer chunks;    /* of struct chunk */
    struct table numbers;    /* from an identity to a chunk's number plus 1; made on demand */
};

static inline uint32_t ledger_record_count(const struct ledger *ledger)
{
    return (uint32_t)ARRAY_COUNT(&ledger->checksums, struct checksum);
}

static inline size_t ledger_chunk_count(const struct ledger *ledger)
{
    return ARRAY_COUNT(&ledger->chunks, struct chunk);
}

static inline bool ledger_failed(const struct ledger *ledger)
{
    return ledger->checksums.failed || ledger->chunks.failed;
}

/* NULL if there is no such chunk. */
const struct chunk *ledger_chunk(const struct ledger *ledger, size_t number);
void ledger_add_record(struct ledger *ledger, struct checksum checksum);
/* Adds the chunk that holds the records from `first_record` to the last. */
struct chunk ledger_add_chunk(struct ledger *ledger, uint32_t first_record, size_t size);
/* Adds a chunk of `source`, with its records. */
void ledger_copy_chunk(struct ledger *ledger, const struct ledger *source, const struct chunk *chunk);
/* Finds a chunk with the same bytes. `*number` is the one to try first. */
MUST_CHECK bool ledger_find(struct ledger *ledger, const struct chunk *chunk, size_t *number);
/* The checksum of the checksums of the records from `first` to the last. */
struct checksum ledger_digest(const struct ledger *ledger, uint32_t first);
void ledger_free(struct ledger *ledger);

#endif
