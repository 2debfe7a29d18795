#include "policy/common/kernel_file.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "policy/common/syscalls.h"

bool kernel_file_write(int folder, const char *path, const char *format, ...)
{
    char text[128];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof text) {
        errno = EOVERFLOW;
        return false;
    }
    AUTO_CLOSE int fd = openat(folder, path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, text, (size_t)length) == length;
}

bool kernel_file_reread(int fd, char *text, size_t size)
{
    ssize_t length = pread(fd, text, size - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return length >= 0;
}

bool kernel_file_read(int folder, const char *path, char *text, size_t size)
{
    text[0] = '\0';
    AUTO_CLOSE int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && kernel_file_reread(fd, text, size);
}

uint64_t kernel_file_number(const char *text, const char *key)
{
    size_t length = strlen(key);
    while (strncmp(text, key, length) != 0) {
        text = strchr(text, '\n');
        if (text == NULL)
            return 0;
        text++;
    }
    return strtoull(text + length, NULL, 10);
}

int path_pin(const char *path)
{
    return sys_openat2(AT_FDCWD, path, O_PATH | O_CLOEXEC, RESOLVE_NO_SYMLINKS);
}

struct fd_path path_of_fd(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

DIR *listing_open(int folder, const char *path)
{
    int fd = openat(folder, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd >= 0 ? fdopendir(fd) : NULL;
    if (listing == NULL)
        close_fd(&fd);
    return listing;
}

const char *listing_next(DIR *listing)
{
    for (struct dirent *entry; listing != NULL && (entry = readdir(listing)) != NULL;)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    return NULL;
}
