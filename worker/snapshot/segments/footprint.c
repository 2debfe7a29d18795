#include "worker/snapshot/segments/footprint.h"

#include <sched.h>
#include <setjmp.h>
#include <signal.h>

#define MAX_START ((UINT64_C(1) << FOOTPRINT_START_BITS) - 1)
#define MAX_SIZE ((UINT64_C(1) << FOOTPRINT_SIZE_BITS) - 1)
/* Ranges below this size are gathered and hashed together, which is faster than a hash for each. */
#define SMALL_RANGE 512
#define GATHERED_GRAINS 512
#define FETCH_AHEAD 16

struct __attribute__((may_alias)) grain {
    uint64_t halves[2];
};

_Static_assert(sizeof(struct grain) == FOOTPRINT_GRAIN && sizeof(struct checksum) == FOOTPRINT_GRAIN,
               "a hash takes the place of one grain");

static _Thread_local sigjmp_buf *before_reading;

static struct range range_of(uint64_t start, uint64_t end)
{
    return (struct range){start & MAX_START, (end - start) & MAX_SIZE};
}

void footprint_add(struct footprint *footprint, const void *start, size_t size)
{
    uint64_t low = (uintptr_t)start / FOOTPRINT_GRAIN;
    uint64_t high = ((uintptr_t)start + size + FOOTPRINT_GRAIN - 1) / FOOTPRINT_GRAIN;
    uint32_t *latest = &footprint->latest[((uintptr_t)start >> FOOTPRINT_POOL_SHIFT) % FOOTPRINT_POOLS];
    if (size == 0)
        return;
    if (*latest > 0) {
        struct range *range = &ARRAY_ITEMS(&footprint->ranges, struct range)[*latest - 1];
        uint64_t its_low = range->start, its_high = its_low + range->size;
        uint64_t lowest = low < its_low ? low : its_low, highest = high > its_high ? high : its_high;
        if (low <= its_high && high >= its_low && highest - lowest <= MAX_SIZE) {
            *range = range_of(lowest, highest);
            return;
        }
    }
    struct range added = range_of(low, high);
    footprint->ranges.failed |= low > MAX_START || high - low > MAX_SIZE;
    buffer_append(&footprint->ranges, &added, sizeof added);
    *latest = (uint32_t)ARRAY_COUNT(&footprint->ranges, struct range);
}

void footprint_clear(struct footprint *footprint)
{
    buffer_clear(&footprint->ranges);
    memset(footprint->latest, 0, sizeof footprint->latest);
}

static struct grain hash_of(struct bytes data)
{
    struct checksum hash = format_checksum(RECORD_DATA, 0, data);
    struct grain grain;
    memcpy(&grain, &hash, sizeof grain);
    return grain;
}

/* It reads freed memory on purpose. */
__attribute__((no_sanitize_address, noinline)) static struct checksum hash_ranges(const struct range *ranges,
                                                                                  size_t count)
{
    struct grain gathered[GATHERED_GRAINS + SMALL_RANGE / FOOTPRINT_GRAIN];
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + FETCH_AHEAD < count)
            __builtin_prefetch(range_bytes(ranges[i + FETCH_AHEAD]).data);
        struct bytes data = range_bytes(ranges[i]);
        const volatile struct grain *grains = (const void *)data.data;
        if (data.size >= SMALL_RANGE)
            gathered[used++] = hash_of(data);
        else
            for (size_t j = 0; j < ranges[i].size; j++)
                gathered[used++] = (struct grain){{grains[j].halves[0], grains[j].halves[1]}};
        if (used >= GATHERED_GRAINS) {
            gathered[0] = hash_of(bytes_of(gathered, used * sizeof *gathered));
            used = 1;
        }
    }
    return format_checksum(RECORD_DATA, 0, bytes_of(gathered, used * sizeof *gathered));
}

/* Another thread's fault repeats until the session's own handler is back. */
static void on_fault(int number)
{
    if (before_reading != NULL)
        siglongjmp(*before_reading, number);
    sched_yield();
}

static bool try_hash(const struct range *ranges, size_t count, struct checksum *hash)
{
    sigjmp_buf start;
    if (sigsetjmp(start, 0) != 0) {
        before_reading = NULL;
        return false;
    }
    before_reading = &start;
    *hash = hash_ranges(ranges, count);
    before_reading = NULL;
    return true;
}

/* Asking first whether the memory is mapped would not do: a thread that has no GIL could unmap it. */
bool footprint_hash(const struct range *ranges, size_t count, struct checksum *hash)
{
    struct sigaction catching = {.sa_handler = on_fault}, segmentation, bus;
    sigset_t faults, blocked;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    sigaddset(&faults, SIGBUS);
    sigaction(SIGSEGV, &catching, &segmentation);
    sigaction(SIGBUS, &catching, &bus);
    pthread_sigmask(SIG_UNBLOCK, &faults, &blocked);
    bool is_read = try_hash(ranges, count, hash);
    if (!is_read || sigismember(&blocked, SIGSEGV) || sigismember(&blocked, SIGBUS))
        pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    sigaction(SIGSEGV, &segmentation, NULL);
    sigaction(SIGBUS, &bus, NULL);
    return is_read;
}
