#include "worker/snapshot/pages.h"

/* Every page size is a multiple of this. */
#define BLOCK_SIZE (4 * KIB)

bool pages_are_zero(struct bytes data)
{
    return data.size == 0 || (data.data[0] == 0 && memcmp(data.data, data.data + 1, data.size - 1) == 0);
}

/* Reading a private page that was never written maps the kernel's one page of zeros. */
void *pages_copy(void *target, struct bytes data)
{
    uint8_t *at = target;
    const uint8_t *unwritten = data.data;
    while (data.size > 0) {
        struct bytes block = bytes_head(data, BLOCK_SIZE - (uintptr_t)at % BLOCK_SIZE);
        if (pages_are_zero(block) && pages_are_zero(bytes_of(at, block.size))) {
            memcpy(at - (block.data - unwritten), unwritten, (size_t)(block.data - unwritten));
            unwritten = block.data + block.size;
        }
        at += block.size;
        data = bytes_of(data.data + block.size, data.size - block.size);
    }
    if (data.data != unwritten)
        memcpy(at - (data.data - unwritten), unwritten, (size_t)(data.data - unwritten));
    return at;
}
