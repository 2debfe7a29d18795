/*
 * Preloaded into a supervisor, this makes its nth allocation or store write fail. The test says which through
 * the file at $CELLKEEP_FAULTS, which both map. The product has no part in it.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum kind {
    KIND_NONE,
    KIND_ALLOCATION,
    KIND_WRITE
};

/* As in test_sweeps.py. */
struct plan {
    _Atomic int64_t kind;
    _Atomic int64_t countdown; /* the call that takes it to 0 fails */
    _Atomic int64_t length;    /* of the series of calls that fail */
    _Atomic int64_t number;    /* for errno */
};

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);

static struct plan *plan;
static pid_t supervisor;

__attribute__((constructor)) static void map_plan(void)
{
    const char *path = getenv("CELLKEEP_FAULTS");
    if (path == NULL)
        return;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    void *mapped = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        abort();
    close(fd);
    supervisor = getpid();
    plan = mapped;
}

static bool fails(enum kind kind)
{
    if (plan == NULL || plan->kind != kind || getpid() != supervisor)
        return false;
    int64_t left = --plan->countdown;
    if (left > 0 || left <= -plan->length)
        return false;
    errno = (int)plan->number;
    return true;
}

void *malloc(size_t size)
{
    return fails(KIND_ALLOCATION) ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return fails(KIND_ALLOCATION) ? NULL : __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
    return size > 0 && fails(KIND_ALLOCATION) ? NULL : __libc_realloc(memory, size);
}

/* SQLite writes with these and nothing else. A write that fails may have got halfway. */
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
    if (!fails(KIND_WRITE))
        return syscall(SYS_pwrite64, fd, data, size, offset);
    int number = errno;
    syscall(SYS_pwrite64, fd, data, size / 2, offset);
    errno = number;
    return -1;
}

int ftruncate64(int fd, off64_t size)
{
    return fails(KIND_WRITE) ? -1 : (int)syscall(SYS_ftruncate, fd, size);
}

int fsync(int fd)
{
    return fails(KIND_WRITE) ? -1 : (int)syscall(SYS_fsync, fd);
}

int fdatasync(int fd)
{
    return fails(KIND_WRITE) ? -1 : (int)syscall(SYS_fdatasync, fd);
}
