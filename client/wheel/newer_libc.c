/*
 * A wheel links the machine's static libraries to glibc 2.28. These are the functions of later releases that
 * Debian's libevent was compiled to call. If a library needs any other, the link fails.
 */
#include <stdarg.h>
#include <stdio.h>

#include "policy/common/random.h"

/* glibc 2.36 */

uint32_t arc4random(void);
void arc4random_buf(void *data, size_t size);

uint32_t arc4random(void)
{
    return (uint32_t)random_bits();
}

void arc4random_buf(void *data, size_t size)
{
    for (uint8_t *byte = data; size > 0; size--)
        *byte++ = (uint8_t)random_bits();
}

/* glibc 2.38, whose headers rename the functions that C23 lets read a number that begins with 0b. */

size_t strlcpy(char *to, const char *from, size_t size);
long c23_strtol(const char *text, char **end, int base) __asm__("__isoc23_strtol");
long long c23_strtoll(const char *text, char **end, int base) __asm__("__isoc23_strtoll");
unsigned long c23_strtoul(const char *text, char **end, int base) __asm__("__isoc23_strtoul");
int c23_sscanf(const char *text, const char *format, ...) __asm__("__isoc23_sscanf")
    __attribute__((format(scanf, 2, 3)));

size_t strlcpy(char *to, const char *from, size_t size)
{
    return (size_t)snprintf(to, size, "%s", from);
}

long c23_strtol(const char *text, char **end, int base)
{
    return strtol(text, end, base);
}

long long c23_strtoll(const char *text, char **end, int base)
{
    return strtoll(text, end, base);
}

unsigned long c23_strtoul(const char *text, char **end, int base)
{
    return strtoul(text, end, base);
}

int c23_sscanf(const char *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int count = vsscanf(text, format, arguments);
    va_end(arguments);
    return count;
}
