/*
 * Changes each byte of each entry of SQLite's indexes in turn, in the file. Every call must then give the
 * right answer or ERROR_STORE_DAMAGED, and must leave the rows of other sessions alone.
 */
#include <fcntl.h>

#include "tests/unit/store_support.h"

enum {
    PAGE_SIZE = 4096
};

static const char *const indexes[] = {"sqlite_autoindex_tenants_1",     "sqlite_autoindex_usage_1",
                                      "sqlite_autoindex_sessions_1",    "sessions_by_holder",
                                      "sqlite_autoindex_generations_1", "loose_by_session"};

/* The test changes only the middle one. The last has the same name, in another tenant. */
static const struct store_name names[] = {{"a", "r"}, {"a", "s"}, {"b", "s"}};
static const char *const snapshots[][2] = {{"r1", "r2"}, {"s1", "s2"}, {"t1", "t2"}};

static struct store *holder; /* of the sessions that must not change */
static int refusals;

static bool went_well(bool succeeded)
{
    ck_assert_msg(succeeded || error.code == ERROR_STORE_DAMAGED, "%s", error.message);
    refusals += !succeeded;
    return succeeded;
}

static void fill_store(void)
{
    uint32_t seed;
    assert_succeeds(store_hash_seed(store, "a", &seed, &error) && store_hash_seed(store, "b", &seed, &error));
    holder = open_store();
    struct store_lease leases[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct store_claim wish = {.name = names[i], .creation = STORE_CREATE};
        assert_succeeds(claim(i == 1 ? store : holder, wish, &leases[i]));
        for (int j = 0; j < 2; j++) {
            struct bytes text = bytes_of_string(snapshots[i][j]);
            assert_succeeds(commit_chunk(i == 1 ? store : holder, leases[i], text,
                                         (struct store_commit){.code = text, .keep = 9}));
        }
    }
    for (size_t i = 0; i < COUNT_OF(names); i++)
        put(i == 1 ? store : holder, leases[i], LITERAL("ahead"), &(int64_t){0});
    close_store();
    sql("PRAGMA wal_checkpoint(TRUNCATE)");
}

/* The first call, on the undamaged store, fills `expected`. */
static void check_answer(bool succeeded, struct buffer *answer, struct buffer *expected)
{
    if (expected->size == 0)
        buffer_append_bytes(expected, buffer_bytes(answer));
    if (went_well(succeeded))
        ck_assert(bytes_equal(buffer_bytes(answer), buffer_bytes(expected)));
    buffer_free(answer);
}

static void check_contents(struct store_name name, int64_t number, const char *expected)
{
    const char *text = contents(name, number);
    if (went_well(text != NULL))
        ck_assert_str_eq(text, expected);
}

static void read_everything(void)
{
    static struct buffer histories[COUNT_OF(names)], listings[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        check_contents(names[i], 1, snapshots[i][0]);
        check_contents(names[i], STORE_NEWEST, snapshots[i][1]);
        struct buffer answer = {0};
        check_answer(store_pack_history(store, names[i], &answer, &error), &answer, &histories[i]);
        check_answer(pack_sessions(store, names[i].tenant, &answer, &error), &answer, &listings[i]);
    }
}

static void change_one_session(void)
{
    struct store_session session;
    struct store_claim wish = {.name = names[1], .creation = STORE_CREATE, .max_storage = MIB};
    if (went_well(store_fork(store, names[1], STORE_NEWEST, "fork", 0, MIB, NULL, &error)))
        check_contents((struct store_name){"a", "fork"}, STORE_NEWEST, "s2");
    if (went_well(store_acquire(store, &wish, &session, &error))) {
        ck_assert(!session.created);
        buffer_free(&session.settings);
        if (went_well(store_rewind(store, session.lease, 1, 9, &error)))
            check_contents(names[1], STORE_NEWEST, "s1");
        if (went_well(commit_chunk(store, session.lease, LITERAL("s4"), (struct store_commit){.keep = 9})))
            check_contents(names[1], STORE_NEWEST, "s4");
        went_well(store_configure(store, session.lease, LITERAL("settings"), 1, &error));
        maintenance_collect(store, 60);
        went_well(store_delete(store, session.lease, &error));
    }
    went_well(store_expire(store, 3600, &error));
    store->retry_time = 0;
    maintenance_collect(store, 60);
    refusals += store->retry_time != 0;
}

/* A sum over the rows of the two other sessions, read without any index. */
static int64_t digest_of_others(void)
{
    return sql(
        "WITH others AS (SELECT * FROM sessions NOT INDEXED WHERE name IS NOT 'fork' AND holder > 0) SELECT"
        " (SELECT sum(id + used + holder % 9973 + length(settings)) FROM others) +"
        " (SELECT sum(time + oldest) FROM generations NOT INDEXED WHERE +session IN (SELECT id FROM others)) "
        "+"
        " (SELECT sum(id) FROM chunks WHERE family IN (SELECT id FROM others)) +"
        " (SELECT sum(id) FROM loose NOT INDEXED WHERE +session IN (SELECT id FROM others)) +"
        " (SELECT sum(bytes) FROM usage NOT INDEXED WHERE +tenant = (SELECT max(tenant) FROM others))");
}

static void use_store(int fd, struct bytes file, int64_t digest)
{
    ck_assert_int_eq(pwrite(fd, file.data, file.size, 0), file.size);
    store = open_store();
    read_everything();
    change_one_session();
    close_store();
    ck_assert_int_eq(digest_of_others(), digest);
    sql("PRAGMA wal_checkpoint(TRUNCATE)");
}

START_TEST(a_damaged_entry_gives_the_right_answer_or_an_error)
{
    fill_store();
    char query[128];
    snprintf(query, sizeof query, "SELECT rootpage FROM sqlite_master WHERE name = '%s'", indexes[_i]);
    size_t page = (size_t)(sql(query) - 1) * PAGE_SIZE;
    int64_t digest = digest_of_others();
    static uint8_t data[32 * PAGE_SIZE];
    AUTO_CLOSE int fd = open(path_of("store.db"), O_RDWR);
    struct bytes file = bytes_of(data, (size_t)read(fd, data, sizeof data));
    use_store(fd, file, digest);
    ck_assert_int_eq(refusals, 0);

    /* Bytes 5 and 6 of a page tell where its entries start. */
    for (size_t at = page + (data[page + 5] << 8 | data[page + 6]); at < page + PAGE_SIZE; at++) {
        for (int change = -1; change <= 1; change += 2) {
            data[at] += change;
            use_store(fd, file, digest);
            data[at] -= change;
        }
    }
    ck_assert_int_gt(refusals, 0);
    store_close(holder);
}
END_TEST

Suite *unit_suite(void)
{
    unsetenv("CELLKEEP_TEST_POSTGRES");
    Suite *suite = suite_create("store indexes");
    tcase_add_loop_test(add_case(suite, "damage", set_up), a_damaged_entry_gives_the_right_answer_or_an_error,
                        0, COUNT_OF(indexes));
    return suite;
}
