/* The small files of /proc and of cgroups, which are read and written whole. A failure is left in errno. */
#ifndef POLICY_COMMON_KERNEL_FILE_H
#define POLICY_COMMON_KERNEL_FILE_H

#include <dirent.h>
#include <fcntl.h>

#include "policy/common/common.h"

/* `path` is relative to the descriptor `folder`, which may be AT_FDCWD. */
MUST_CHECK PRINTF_LIKE(3, 4) bool kernel_file_write(int folder, const char *path, const char *format, ...);
/* Each fills `text` with as much as fits, and a NUL. */
MUST_CHECK bool kernel_file_read(int folder, const char *path, char *text, size_t size);
MUST_CHECK bool kernel_file_reread(int fd, char *text, size_t size);
/* The number after the line start `key`, or 0. An empty key gives the first number. */
uint64_t kernel_file_number(const char *text, const char *key);

/* An O_PATH descriptor, or -1. It follows no link, so a path that was resolved earlier cannot be led astray.
 */
MUST_CHECK int path_pin(const char *path);

struct fd_path {
    char text[32];
};

/* For the calls that take no descriptor: a path that leads to the very file that was opened. */
struct fd_path path_of_fd(int fd);

#define AUTO_CLOSEDIR __attribute__((cleanup(close_listing)))

static inline void close_listing(DIR **listing)
{
    if (*listing != NULL)
        closedir(*listing);
}

/* Follows no link in the last component. NULL on failure. */
MUST_CHECK DIR *listing_open(int folder, const char *path);
/* The next name other than "." and "..". NULL at the end, and for a NULL listing. */
const char *listing_next(DIR *listing);

#endif
