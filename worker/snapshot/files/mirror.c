#include "worker/snapshot/files/mirror.h"

#include "worker/folders.h"
#include "worker/snapshot/stream/format.h"

#define MIN_LITTER 1024

/* A table keeps the key of a removed node, with the value 0. */
static struct {
    struct node *roots[FOLDER_MAX];
    size_t count;
    struct table by_name, by_inode;
    struct table inodes; /* by handle */
} mirror;

static uint64_t name_key(const struct node *parent, struct bytes name)
{
    return format_key(name) + 2 * (uintptr_t)parent;
}

static struct node *create(struct node *parent, struct bytes name)
{
    size_t size = sizeof(struct node) + name.size + 1;
    struct node *node = memory_budget_take(size) ? calloc(1, size) : NULL;
    if (node == NULL)
        return NULL;
    memcpy(node->name, name.data, name.size);
    node->parent = parent;
    if (parent != NULL)
        LIST_INSERT_HEAD(&parent->children, node, sibling);
    mirror.count++;
    return node;
}

struct node *mirror_root(unsigned folder, const char *name)
{
    if (mirror.roots[folder] == NULL)
        mirror.roots[folder] = create(NULL, bytes_of_string(name));
    return mirror.roots[folder];
}

struct node *mirror_child(struct node *parent, struct bytes name)
{
    uint64_t *slot = table_slot(&mirror.by_name, name_key(parent, name));
    if (slot != NULL && *slot == 0)
        *slot = (uintptr_t)create(parent, name);
    return slot != NULL ? (struct node *)*slot : NULL;
}

struct node *mirror_find_inode(uint64_t inode)
{
    return (struct node *)table_get(&mirror.by_inode, inode + 1);
}

struct node *mirror_find_handle(uint64_t handle)
{
    uint64_t key = table_get(&mirror.inodes, handle);
    return key != 0 ? mirror_find_inode(key - 1) : NULL;
}

/* Whether its inode still has a node. */
static bool leave_ring(struct node *node)
{
    if (node->twin == NULL)
        return false;
    struct node *previous = node->previous_twin;
    previous->twin = node->twin;
    node->twin->previous_twin = previous;
    node->twin = NULL;
    table_probe(&mirror.by_inode, node->inode + 1)->value = previous != node ? (uintptr_t)previous : 0;
    return previous != node;
}

bool mirror_identify(struct node *node, uint64_t inode, uint64_t handle)
{
    if (handle != 0 && !table_set(&mirror.inodes, handle, inode + 1))
        return false;
    node->handle = handle;
    if (node->twin != NULL && node->inode == inode)
        return true;
    leave_ring(node);
    uint64_t *slot = table_slot(&mirror.by_inode, inode + 1);
    if (slot == NULL)
        return false;
    struct node *other = *slot != 0 ? (struct node *)*slot : node;
    node->twin = other->twin;
    other->twin = node;
    node->twin->previous_twin = node;
    node->previous_twin = other;
    node->inode = inode;
    *slot = (uintptr_t)node;
    return true;
}

bool mirror_has_files(void)
{
    return mirror.count > folder_count;
}

void mirror_append_path(const struct node *node, struct buffer *out)
{
    if (node->parent != NULL) {
        mirror_append_path(node->parent, out);
        buffer_append(out, "/", 1);
    }
    buffer_append_bytes(out, bytes_of_string(node->name));
}

void mirror_mark(struct node *node, unsigned marks)
{
    node->marks |= (uint8_t)marks;
    for (; node != NULL && !node->is_marked; node = node->parent) {
        node->is_marked = true;
        if (node->parent != NULL)
            SLIST_INSERT_HEAD(&node->parent->marked_children, node, marked_sibling);
    }
}

void mirror_mark_ring(struct node *node, unsigned marks)
{
    /* Each of a file's names may bring an event. */
    if (node == NULL || (node->ring_marks & 1U << marks) != 0)
        return;
    node->ring_marks |= (uint8_t)(1U << marks);
    for (struct node *twin = node; twin != NULL; twin = twin->twin != node ? twin->twin : NULL)
        mirror_mark(twin, marks);
}

void mirror_remove_children(struct node *node, struct buffer *bereft)
{
    SLIST_INIT(&node->marked_children);
    for (struct node *child = LIST_FIRST(&node->children), *next; child != NULL; child = next) {
        next = LIST_NEXT(child, sibling);
        mirror_remove(child, bereft);
    }
}

void mirror_remove(struct node *node, struct buffer *bereft)
{
    mirror_remove_children(node, bereft);
    if (leave_ring(node) && !node->is_folder)
        buffer_append(bereft, &node->inode, sizeof node->inode);
    table_probe(&mirror.by_name, name_key(node->parent, bytes_of_string(node->name)))->value = 0;
    LIST_REMOVE(node, sibling);
    mirror.count--;
    free(node);
}

static void free_tables(void)
{
    table_free(&mirror.by_name);
    table_free(&mirror.by_inode);
    table_free(&mirror.inodes);
}

static bool enter_again(struct node *node)
{
    for (struct node *child = LIST_FIRST(&node->children); child != NULL; child = LIST_NEXT(child, sibling))
        if (!table_set(&mirror.by_name, name_key(node, bytes_of_string(child->name)), (uintptr_t)child) ||
            !enter_again(child))
            return false;
    return (node->twin == NULL || table_set(&mirror.by_inode, node->inode + 1, (uintptr_t)node)) &&
           (node->handle == 0 || table_set(&mirror.inodes, node->handle, node->inode + 1));
}

bool mirror_tidy(void)
{
    size_t most = 2 * mirror.count + MIN_LITTER;
    if (mirror.by_name.count <= most && mirror.by_inode.count <= most && mirror.inodes.count <= most)
        return true;
    free_tables();
    for (unsigned folder = 0; folder < FOLDER_MAX; folder++)
        if (mirror.roots[folder] != NULL && !enter_again(mirror.roots[folder]))
            return false;
    return true;
}

static void free_tree(struct node *node)
{
    for (struct node *child = node != NULL ? LIST_FIRST(&node->children) : NULL, *next; child != NULL;
         child = next) {
        next = LIST_NEXT(child, sibling);
        free_tree(child);
    }
    free(node);
}

void mirror_clear(void)
{
    for (unsigned folder = 0; folder < FOLDER_MAX; folder++)
        free_tree(take_pointer((void *)&mirror.roots[folder]));
    free_tables();
    mirror.count = 0;
}
