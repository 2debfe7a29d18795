/* The storage quota, and calls that take several transactions, on SQLite and on PostgreSQL. */
#include "tests/unit/store_support.h"

enum {
    QUOTA = 100000,
    MANY = 5000 /* ranges of chunks: more than a fork or a rewind shares in one transaction */
};

static struct buffer noise_buffer;

static struct bytes noise(size_t size)
{
    buffer_clear(&noise_buffer);
    append_noise(&noise_buffer, size, size);
    return buffer_bytes(&noise_buffer);
}

static bool try_open(const char *name, uint64_t quota, struct store_lease *lease)
{
    return claim(store,
                 (struct store_claim){.name = named(name), .creation = STORE_CREATE, .max_storage = quota},
                 lease);
}

static struct store_lease open_under(const char *name, uint64_t quota)
{
    struct store_lease lease;
    assert_succeeds(try_open(name, quota, &lease));
    return lease;
}

static bool save_noise(struct store_lease lease, size_t size, uint64_t keep)
{
    return commit_chunk(store, lease, noise(size), (struct store_commit){.keep = keep});
}

/* Puts `count` chunks one by one, and commits them. */
static bool save_ahead(struct store_lease lease, size_t count, size_t size, uint64_t keep)
{
    int64_t ids[MAX_CHUNKS], generation;
    struct store_commit commit = {.chunks = {ids, count}, .keep = keep};
    struct bytes chunk = noise(size);
    for (size_t i = 0; i < count; i++)
        if (!store_put(store, lease, (struct store_batch){&chunk, 1, NULL}, &ids[i], &commit, &error))
            return false;
    return store_commit(store, lease, &commit, &generation, &error);
}

static bool write_one(int kind, struct store_lease lease, int turn)
{
    char name[16];
    snprintf(name, sizeof name, "new%d", turn);
    struct bytes data = noise(3000);
    switch (kind) {
    case 0:
        return commit_chunk(store, lease, data, (struct store_commit){.keep = 999});
    case 1:
        return commit_chunk(store, lease, LITERAL("a"), (struct store_commit){.code = data, .keep = 999});
    case 2:
        return commit_chunk(store, lease, LITERAL("a"),
                            (struct store_commit){.variables = data, .keep = 999});
    case 3:
        return commit_chunk(store, lease, LITERAL("a"), (struct store_commit){.lost = data, .keep = 999});
    case 4:
        return store_put(store, lease, (struct store_batch){&data, 1, NULL}, &(int64_t){0},
                         &(struct store_commit){.keep = 999}, &error);
    case 5:
        return store_rewind(store, lease, 1, 999, &error);
    case 6:
        return store_fork(store, named("s"), 1, name, 0, QUOTA, NULL, &error);
    case 7:
        return store_configure(store, lease, noise(3000 * (size_t)turn), 0, &error);
    default:
        return try_open(name, QUOTA, &(struct store_lease){0});
    }
}

START_TEST(every_kind_of_write_stops_at_the_quota)
{
    struct store_lease lease = open_under("s", QUOTA);
    assert_succeeds(
        commit_chunk(store, lease, LITERAL("a"), (struct store_commit){.variables = noise(3000)}));
    int turn = 1;
    while (turn < 100 && write_one(_i, lease, turn))
        turn++;
    assert_fails(write_one(_i, lease, turn), ERROR_LIMIT, "quota of 100000 bytes");
    assert_counters_are_right();
    ck_assert_int_le(stored_total(), QUOTA);
    ck_assert_int_gt(stored_total(), QUOTA - 6000);
}
END_TEST

START_TEST(each_remedy_works_without_waiting_for_the_collector)
{
    struct store_lease full = open_under("full", QUOTA), other = open_under("other", QUOTA);
    while (save_noise(full, 9000, 99))
        continue;
    assert_fails(save_noise(other, 50000, 99), ERROR_LIMIT, "delete a session");
    if (_i == 0) {
        assert_succeeds(store_delete(store, full, &error));
    } else {
        assert_succeeds(store_configure(store, full, LITERAL("lower"), 1, &error));
        assert_fails(contents(named("full"), 1), ERROR_UNKNOWN_GENERATION, "has 0 and 10");
    }
    /* Another supervisor finds the garbage in the store, and not in a list of its own tasks. */
    store_release(store, other);
    struct store *first = take_pointer(&store);
    store = open_store();
    assert_succeeds(save_noise(open_under("other", QUOTA), 50000, 99));
    store_close(first);
    assert_counters_are_right();
}
END_TEST

START_TEST(generations_whose_pruning_was_put_off_do_not_count)
{
    struct store_lease idle = open_under("idle", QUOTA);
    for (int i = 0; i < 9; i++)
        assert_succeeds(save_noise(idle, 9000, 1));
    ck_assert_int_eq(collect(), 9);
    assert_succeeds(save_noise(open_under("s", QUOTA), 80000, 1));
}
END_TEST

START_TEST(a_save_may_use_the_room_of_what_it_displaces)
{
    uint64_t keep = 1 + _i;
    size_t size = 9000 / keep;
    struct store_lease lease = open_under("s", QUOTA);
    for (int i = 0; i < 5; i++)
        assert_succeeds(save_ahead(lease, 10, size, keep));
    collect();
    ck_assert_int_le(stored_total(), QUOTA);
    assert_fails(save_ahead(lease, 60, size, keep), ERROR_LIMIT, "quota");
    ck_assert_int_le(stored_total(), 2 * (int64_t)QUOTA);
    store_discard(store, lease);
    ck_assert_ptr_nonnull(contents(named("s"), 6 - (int64_t)keep));

    /* Chunks that a fork shares will not be freed. */
    assert_succeeds(store_fork(store, named("s"), 6 - (int64_t)keep, "fork", 0, QUOTA, NULL, &error));
    assert_fails(save_ahead(lease, 10, size, keep), ERROR_LIMIT, "quota");
}
END_TEST

START_TEST(chunks_that_a_save_keeps_give_it_no_room)
{
    struct store_lease lease = open_under("s", QUOTA);
    assert_succeeds(save_noise(lease, 60000, 1));
    int64_t ids[] = {sql("SELECT id FROM chunks"), STORE_NEW_CHUNK};
    struct bytes chunk = noise(60000);
    struct store_commit commit = {.chunks = {ids, 2}, .keep = 1};
    assert_succeeds(store_put(store, lease, (struct store_batch){&chunk, 1, NULL}, &ids[1], &commit, &error));
    assert_fails(store_commit(store, lease, &commit, &(int64_t){0}, &error), ERROR_LIMIT, "quota");
    commit.chunks = (struct store_chunks){&ids[1], 1};
    assert_succeeds(store_commit(store, lease, &commit, &(int64_t){0}, &error));
}
END_TEST

START_TEST(a_tenant_over_its_quota_can_open_read_lower_and_delete)
{
    struct store_lease lease = open_under("s", 0);
    assert_succeeds(store_configure(store, lease, noise(_i == 0 ? 10 : 5000), 0, &error));
    save(store, lease, "s", "a", 9);
    save(store, lease, "s", "b", 9);
    store_release(store, lease);
    lease = open_under("s", 1);
    assert_fails(save_noise(lease, 1, 9), ERROR_LIMIT, "quota");
    assert_contents("s", 1, "a");
    assert_succeeds(store_configure(store, lease, noise(_i == 0 ? 1000 : 5020), _i, &error));
    assert_succeeds(store_delete(store, lease, &error));
    collect();
    assert_counters_are_right();
}
END_TEST

START_TEST(what_an_earlier_build_wrote_is_counted)
{
    struct store_lease lease = open_under("s", 0);
    for (int i = 0; i < 140; i++)
        save(store, lease, "s", i % 2 ? "ab" : "ac", 999);
    assert_succeeds(store_fork(store, named("s"), 2, "fork", 0, 0, NULL, &error));
    put(store, open_under("importing", 0), LITERAL("ahead"), &(int64_t){0});
    assert_succeeds(store_delete(store, open_under("fork", 0), &error));
    /* Either it made the store, or it went on writing beside this build. */
    sql(_i == 0 ? "DROP TABLE row_usage"
                : "UPDATE row_usage SET bytes = bytes / 2, chunk_bytes = chunk_bytes / 2");
    struct store *first = take_pointer(&store);
    store = open_store();
    open_under("new", QUOTA);
    assert_counters_are_right();
    store_close(first);
    collect();
    assert_counters_are_right();
}
END_TEST

START_TEST(supervisors_that_race_do_not_pass_the_quota)
{
    close_store();
    pid_t children[4];
    for (size_t i = 0; i < COUNT_OF(children); i++)
        if ((children[i] = fork()) == 0) {
            store = open_store();
            struct store_lease lease;
            if (try_open((char[]){(char)('a' + i), '\0'}, QUOTA, &lease))
                while (save_noise(lease, 4000, 999))
                    continue;
            _exit(error.code != ERROR_LIMIT);
        }
    for (size_t i = 0; i < COUNT_OF(children); i++)
        assert_child_succeeded(children[i]);
    ck_assert_int_le(stored_total(), QUOTA);
    ck_assert_int_gt(stored_total(), QUOTA - 5000);
}
END_TEST

START_TEST(a_long_fork_or_rewind_is_whole)
{
    struct store_lease lease = open_under("s", 0);
    save_scattered(lease, MANY, 9);
    collect();
    assert_succeeds(save_noise(lease, 1, 9));
    uint64_t too_little = stored_total() + (int64_t)MANY * 60;
    assert_fails(store_fork(store, named("s"), 1, "fork", 0, too_little, NULL, &error), ERROR_LIMIT, "quota");
    ck_assert_int_eq(sql("SELECT count(*) FROM shares"), 0);
    assert_succeeds(store_fork(store, named("s"), 1, "fork", 0, 2 * too_little, NULL, &error));
    assert_succeeds(store_rewind(store, lease, 1, 1, &error));
    ck_assert_int_eq(sql("SELECT count(*) FROM shares WHERE holds = 2"), MANY);
    ck_assert_int_eq(collect(), MANY);
    assert_succeeds(store_delete(store, lease, &error));
    ck_assert_int_eq(collect(), MANY);
    ck_assert_int_eq(sql("SELECT (SELECT count(*) FROM shares) + (SELECT count(*) FROM loose)"), 0);
    ck_assert_int_eq(sql("SELECT count(*) FROM sessions WHERE seen = 1 AND holder = 0"), 1);
    assert_counters_are_right();
}
END_TEST

START_TEST(a_long_fork_or_rewind_that_fails_late_leaves_nothing)
{
    struct store_lease lease = open_under("s", 0);
    save_scattered(lease, MANY, 9);
    collect();
    assert_succeeds(save_noise(lease, 1, 9));
    int64_t before = stored_total();
    /* Breaks a constraint when the copy's row is added. */
    sql("CREATE UNIQUE INDEX one_copy ON generations (size)");
    assert_fails(store_fork(store, named("s"), 1, "fork", 0, 0, NULL, &error), ERROR_STORE_DAMAGED,
                 "damaged");
    assert_fails(store_rewind(store, lease, 1, 9, &error), ERROR_STORE_DAMAGED, "damaged");
    ck_assert_int_eq(sql("SELECT count(*) FROM shares WHERE holds = 2"), 4096);
    ck_assert_int_eq(collect(), MANY + 1);
    ck_assert_int_eq(stored_total(), before);
    assert_counters_are_right();
}
END_TEST

/* The items must count up from `first`, as numbers or as names. */
static void assert_counts_up(const struct buffer *array, const char *key, int first, int end)
{
    struct wire_items items = wire_items_of(buffer_bytes(array));
    for (struct bytes item; wire_next(&items, &item); first++) {
        struct bytes value = wire_get(item, key);
        char name[16];
        snprintf(name, sizeof name, "%d", first);
        ck_assert(wire_int(value, 0) == first || bytes_is(wire_text(value), name));
    }
    ck_assert_int_eq(first, end);
}

START_TEST(long_histories_and_listings_come_whole)
{
    struct store_lease lease = open_under("100", 0);
    for (int count = 1; count <= 258; count++) {
        char name[16];
        snprintf(name, sizeof name, "%d", 99 + count);
        if (count > 1)
            open_under(name, 0);
        assert_succeeds(store_rewind(store, lease, 0, 999, &error));
        if (count < 126 || (count > 130 && count < 253))
            continue;
        AUTO_BUFFER struct buffer history = {0}, listing = {0};
        assert_succeeds(store_pack_history(store, named("100"), &history, &error));
        assert_counts_up(&history, "generation", 1, count + 1);
        assert_succeeds(pack_sessions(store, "tenant", &listing, &error));
        assert_counts_up(&listing, "session", 100, 100 + count);
    }
}
END_TEST

Suite *unit_suite(void)
{
    Suite *suite = suite_create("store quota");
    TCase *group = add_case(suite, "quota", set_up);
    tcase_add_loop_test(group, every_kind_of_write_stops_at_the_quota, 0, 9);
    tcase_add_loop_test(group, each_remedy_works_without_waiting_for_the_collector, 0, 2);
    tcase_add_test(group, generations_whose_pruning_was_put_off_do_not_count);
    tcase_add_loop_test(group, a_save_may_use_the_room_of_what_it_displaces, 0, 2);
    tcase_add_test(group, chunks_that_a_save_keeps_give_it_no_room);
    tcase_add_loop_test(group, a_tenant_over_its_quota_can_open_read_lower_and_delete, 0, 2);
    tcase_add_loop_test(group, what_an_earlier_build_wrote_is_counted, 0, 2);
    tcase_add_test(group, supervisors_that_race_do_not_pass_the_quota);
    group = add_case(suite, "long calls", set_up);
    tcase_add_test(group, a_long_fork_or_rewind_is_whole);
    tcase_add_test(group, a_long_fork_or_rewind_that_fails_late_leaves_nothing);
    tcase_add_test(group, long_histories_and_listings_come_whole);
    return suite;
}
