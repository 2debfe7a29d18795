#include "supervisor/session/receipt_table.h"

#include <inttypes.h>
#include <search.h>

#include "supervisor/thread/loop.h"

#define MAX_KEPT 65536
#define SMALL_REPLY (64 * KIB)
/* What an event counts for beside its bytes. docs/remote.md gives it to clients. */
#define EVENT_OVERHEAD 64

static const size_t shelf_sizes[SHELF_COUNT] = {[SHELF_SMALL] = 16 * MIB, [SHELF_LARGE] = 64 * MIB};

static int compare_ids(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void receipt_table_init(struct receipt_table *table)
{
    for (enum receipt_shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        TAILQ_INIT(&table->shelves[shelf].receipts);
    TAILQ_INIT(&table->kept);
}

static void free_receipt(void *node)
{
    struct receipt *receipt = node;
    receipt_drop_events(receipt, UINT64_MAX);
    loop_free_event(&receipt->orphan_timer);
    buffer_free(&receipt->reply);
    buffer_free(&receipt->open_calls);
    free(receipt->untold);
    free(receipt);
}

void receipt_table_free(struct receipt_table *table)
{
    tdestroy(take_pointer(&table->by_id), free_receipt);
    *table = (struct receipt_table){0};
    receipt_table_init(table);
}

struct receipt *receipt_table_find(struct receipt_table *table, const char *id)
{
    struct receipt **node = tfind(&id, &table->by_id, compare_ids);
    return node != NULL ? *node : NULL;
}

struct receipt *receipt_table_add(struct receipt_table *table, const char *id)
{
    size_t size = strlen(id) + 1;
    AUTO_FREE struct receipt *receipt = calloc(1, sizeof *receipt + size);
    if (receipt == NULL)
        return NULL;
    receipt->id = memcpy(receipt + 1, id, size);
    TAILQ_INIT(&receipt->events);
    return tsearch(receipt, &table->by_id, compare_ids) != NULL ? take_pointer(&receipt) : NULL;
}

void receipt_table_forget(struct receipt_table *table, struct receipt *receipt)
{
    tdelete(receipt, &table->by_id, compare_ids);
    free_receipt(receipt);
}

static void shelve(struct receipt_table *table, struct receipt *receipt)
{
    receipt->charged = receipt->reply.capacity + receipt->event_bytes;
    receipt->shelf = receipt->charged == 0            ? SHELF_BARE
                     : receipt->charged > SMALL_REPLY ? SHELF_LARGE
                                                      : SHELF_SMALL;
    TAILQ_INSERT_TAIL(&table->shelves[receipt->shelf].receipts, receipt, link);
    table->shelves[receipt->shelf].bytes += receipt->charged;
}

static void unshelve(struct receipt_table *table, struct receipt *receipt)
{
    TAILQ_REMOVE(&table->shelves[receipt->shelf].receipts, receipt, link);
    table->shelves[receipt->shelf].bytes -= receipt->charged;
}

static void drop_receipt(struct receipt_table *table, struct receipt *receipt)
{
    unshelve(table, receipt);
    TAILQ_REMOVE(&table->kept, receipt, kept_link);
    table->kept_count--;
    receipt_table_forget(table, receipt);
}

static void drop_reply(struct receipt_table *table, struct receipt *receipt)
{
    if (receipt->is_stored) {
        drop_receipt(table, receipt);
        return;
    }
    unshelve(table, receipt);
    receipt_drop_events(receipt, UINT64_MAX);
    buffer_free(&receipt->reply);
    shelve(table, receipt);
}

/* The newest is spared, and so is any that is about to be read. */
void receipt_table_keep(struct receipt_table *table, struct receipt *receipt)
{
    loop_free_event(&receipt->orphan_timer);
    buffer_free(&receipt->open_calls);
    shelve(table, receipt);
    TAILQ_INSERT_TAIL(&table->kept, receipt, kept_link);
    table->kept_count++;
    enum receipt_shelf shelf = receipt->shelf;
    for (struct receipt *old = TAILQ_FIRST(&table->shelves[shelf].receipts), *next;
         old != receipt && table->shelves[shelf].bytes > shelf_sizes[shelf]; old = next) {
        next = TAILQ_NEXT(old, link);
        if (LIST_EMPTY(&old->waiters))
            drop_reply(table, old);
    }
    for (struct receipt *old = TAILQ_FIRST(&table->kept), *next;
         old != receipt && table->kept_count > MAX_KEPT; old = next) {
        next = TAILQ_NEXT(old, kept_link);
        if (LIST_EMPTY(&old->waiters))
            drop_receipt(table, old);
    }
}

struct receipt_event *receipt_add_event(struct receipt *receipt, bool is_call, struct bytes params)
{
    struct receipt_event *event = malloc(sizeof *event + params.size);
    if (event == NULL)
        return NULL;
    *event = (struct receipt_event){.number = ++receipt->last_event, .is_call = is_call, .size = params.size};
    memcpy(event->params, params.data, params.size);
    TAILQ_INSERT_TAIL(&receipt->events, event, link);
    receipt->event_bytes += event->size + EVENT_OVERHEAD;
    receipt->output_bytes += is_call ? 0 : event->size + EVENT_OVERHEAD;
    return event;
}

struct receipt_event *receipt_take_event(struct receipt *receipt, struct receipt_event *event)
{
    TAILQ_REMOVE(&receipt->events, event, link);
    receipt->event_bytes -= event->size + EVENT_OVERHEAD;
    receipt->output_bytes -= event->is_call ? 0 : event->size + EVENT_OVERHEAD;
    return event;
}

void receipt_drop_events(struct receipt *receipt, uint64_t last)
{
    for (struct receipt_event *event = TAILQ_FIRST(&receipt->events), *next;
         event != NULL && event->number <= last; event = next) {
        next = TAILQ_NEXT(event, link);
        free(receipt_take_event(receipt, event));
    }
}

bool receipt_open_call(struct receipt *receipt, uint32_t ticket)
{
    buffer_append(&receipt->open_calls, &ticket, sizeof ticket);
    return !receipt->open_calls.failed;
}

bool receipt_close_call(struct receipt *receipt, uint32_t ticket)
{
    struct buffer *calls = &receipt->open_calls;
    for (size_t at = 0; at < calls->size; at += sizeof ticket) {
        if (memcmp(calls->data + at, &ticket, sizeof ticket) == 0) {
            calls->size -= sizeof ticket;
            memmove(calls->data + at, calls->data + calls->size, sizeof ticket);
            return true;
        }
    }
    return false;
}

void receipt_explain(enum receipt_state state, struct bytes session, int64_t generation, struct error *error)
{
    static const struct {
        enum error_code code;
        const char *text;
    } accounts[] = {
        [RECEIPT_BEGUN] = {ERROR_INTERRUPTED,
                           "was under way when its supervisor ended. Its code may have begun, and nothing "
                           "that it changed in the session was saved"},
        [RECEIPT_COMMITTED] = {ERROR_REPLY_LOST,
                               "was carried out and saved, but its supervisor ended before it replied"},
        [RECEIPT_SUCCEEDED] = {ERROR_REPLY_LOST, "was carried out, but its reply is no longer kept"},
        [RECEIPT_FAILED] = {ERROR_REPLY_LOST, "began and then failed, and its error is no longer kept"},
        [RECEIPT_ROLLED_BACK] = {ERROR_REPLY_LOST,
                                 "found or left its session rolled back, and its reply is no longer kept"},
    };
    AUTO_BUFFER struct buffer where = {0};
    if (session.size > 0)
        buffer_printf(&where, " (session '%.*s')", BYTES_FORMAT(session));
    if (generation >= 0)
        buffer_printf(&where, " (generation %" PRId64 ")", generation);
    error_set(error, accounts[state].code, "the request with this id %s%.*s; it was not run again",
              accounts[state].text, BYTES_FORMAT(buffer_bytes(&where)));
}

void receipt_refuse_reuse(struct error *error)
{
    error_set(error, ERROR_BAD_PARAMS,
              "this request_id has been used for a request with another method or other params, so nothing "
              "was run; give each request an id of its own");
}
