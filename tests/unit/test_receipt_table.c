#include <stdio.h>

#include "supervisor/session/receipt_table.h"
#include "tests/unit/unit.h"

/* The table goes by a reply's capacity, so it needs no bytes. */
static void keep(struct receipt_table *table, const char *id, size_t size)
{
    struct receipt *receipt = receipt_table_add(table, id);
    if (receipt == NULL)
        ck_abort();
    receipt->reply.capacity = size;
    receipt_table_keep(table, receipt);
}

START_TEST(the_oldest_id_goes_first_whatever_became_of_the_replies)
{
    struct receipt_table table = {0};
    receipt_table_init(&table);
    for (int i = 0; i < 65536; i++) {
        char id[16];
        snprintf(id, sizeof id, "%d", i);
        keep(&table, id, 64);
    }
    keep(&table, "large", 33 * MIB);
    keep(&table, "later", 33 * MIB);
    const struct receipt *large = receipt_table_find(&table, "large");
    ck_assert(large != NULL && large->reply.capacity == 0);
    ck_assert_ptr_null(receipt_table_find(&table, "1"));
    ck_assert_ptr_nonnull(receipt_table_find(&table, "2"));
    receipt_table_free(&table);
}

Suite *unit_suite(void)
{
    TCase *tests = tcase_create("receipt_table");
    tcase_add_test(tests, the_oldest_id_goes_first_whatever_became_of_the_replies);
    Suite *suite = suite_create("receipt_table");
    suite_add_tcase(suite, tests);
    return suite;
}
