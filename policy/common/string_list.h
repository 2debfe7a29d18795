/* A list of strings that owns them. All zeros is an empty list. */
#ifndef POLICY_COMMON_STRING_LIST_H
#define POLICY_COMMON_STRING_LIST_H

#include "policy/common/error.h"

struct string_list {
    char **items; /* ends with NULL, unless the list is empty */
    size_t count;
};

/* Adds a copy. Refuses text with a NUL in it, which would name something else as a C string. */
MUST_CHECK bool string_list_add(struct string_list *list, struct bytes text, struct error *error);
bool string_list_has(const struct string_list *list, const char *text);
void string_list_free(struct string_list *list);

#define AUTO_STRING_LIST __attribute__((cleanup(string_list_free)))

#endif
