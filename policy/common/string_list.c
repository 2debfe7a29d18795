#include "policy/common/string_list.h"

bool string_list_add(struct string_list *list, struct bytes text, struct error *error)
{
    if (text.size > 0 && memchr(text.data, '\0', text.size) != NULL)
        return error_set(error, ERROR_BAD_PARAMS, "'%.*s' has a NUL byte in it", BYTES_FORMAT(text));
    char **items = reallocarray(list->items, list->count + 2, sizeof *items);
    if (items == NULL)
        return error_no_memory(error);
    list->items = items;
    items[list->count] = strndup(text.size > 0 ? (const char *)text.data : "", text.size);
    if (items[list->count] == NULL)
        return error_no_memory(error);
    items[++list->count] = NULL;
    return true;
}

bool string_list_has(const struct string_list *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return true;
    return false;
}

void string_list_free(struct string_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct string_list){0};
}
