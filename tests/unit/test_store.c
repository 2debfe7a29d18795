/* The contract of store.h, which holds on SQLite and on PostgreSQL: sessions, leases and generations. */
#include <signal.h>
#include <time.h>

#include "tests/unit/store_support.h"

/* One field of each item of a packed array, with a space after each. Valid until the next call. */
static const char *column(const struct buffer *array, const char *key)
{
    static struct buffer text;
    buffer_clear(&text);
    assert_succeeds(wire_check(buffer_bytes(array), &error));
    struct wire_items items = wire_items_of(buffer_bytes(array));
    for (struct bytes item; wire_next(&items, &item);) {
        struct bytes value = wire_get(item, key);
        if (wire_type_of(value) == WIRE_STR)
            buffer_printf(&text, "%.*s ", BYTES_FORMAT(wire_text(value)));
        else
            buffer_printf(&text, "%.0f ", wire_number(value, -1));
    }
    return buffer_string(&text);
}

static const char *history(const char *name, const char *key)
{
    AUTO_BUFFER struct buffer array = {0};
    assert_succeeds(store_pack_history(store, named(name), &array, &error));
    return column(&array, key);
}

static const char *sessions(const char *tenant, const char *key)
{
    AUTO_BUFFER struct buffer array = {0};
    assert_succeeds(pack_sessions(store, tenant, &array, &error));
    return column(&array, key);
}

START_TEST(a_commit_outlives_its_supervisor)
{
    AUTO_BUFFER struct buffer variables = {0};
    while (variables.size < MIB)
        buffer_printf(&variables, "name%zu ", variables.size);
    struct store_commit commit = {.hash_seed = UINT32_MAX,
                                  .code = LITERAL("x = 1"),
                                  .status = "error",
                                  .variables = buffer_bytes(&variables),
                                  .lost = LITERAL("\0lost"),
                                  .keep = 1};
    assert_succeeds(commit_chunk(store, acquire(store, "s", STORE_CREATE), LITERAL("state"), commit));
    close_store();
    store = open_store();

    struct store_generation read;
    assert_succeeds(store_read_generation(store, named("s"), STORE_NEWEST, &read, &error));
    ck_assert(read.number == 1 && read.size == 5 && read.hash_seed == UINT32_MAX);
    ck_assert(bytes_equal(buffer_bytes(&read.variables), commit.variables));
    ck_assert(bytes_equal(buffer_bytes(&read.lost), commit.lost));
    store_generation_free(&read);
    assert_contents("s", 1, "state");
    ck_assert_str_eq(history("s", "code"), "x = 1 ");
    ck_assert_str_eq(history("s", "status"), "error ");
    ck_assert_double_eq_tol(strtod(history("s", "time"), NULL), (double)time(NULL), 600);
    ck_assert_int_lt(sql("SELECT length(variables) FROM generations"), MIB / 2);
}
END_TEST

START_TEST(generation_0_is_empty_and_has_the_tenants_seed)
{
    uint32_t seed, again;
    assert_succeeds(store_hash_seed(store, "tenant", &seed, &error));
    struct store *other = open_store();
    assert_succeeds(store_hash_seed(other, "tenant", &again, &error));
    store_close(other);
    ck_assert(seed != 0 && seed == again);

    struct store_lease lease = acquire(store, "s", STORE_CREATE);
    save(store, lease, "s", "a", 9);
    assert_succeeds(store_rewind(store, lease, 0, 9, &error));
    for (int64_t number = 0; number <= 2; number += 2) {
        struct store_generation read;
        assert_succeeds(store_read_generation(store, named("s"), number, &read, &error));
        ck_assert(read.chunks.count == 0 && read.size == 0 && read.hash_seed == seed);
        store_generation_free(&read);
    }
}
END_TEST

START_TEST(settings_stay_until_replaced)
{
    const char *given[] = {"first", "", "second", ""}, *expected[] = {"first", "first", "first", "third"};
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        struct store_claim wish = {named("s"), STORE_CREATE, bytes_of_string(given[i]), .max_sessions = 0};
        struct store_session session;
        assert_succeeds(store_acquire(store, &wish, &session, &error));
        ck_assert(session.created == (i == 0) && bytes_is(buffer_bytes(&session.settings), expected[i]));
        buffer_free(&session.settings);
        if (i == 2)
            assert_succeeds(store_configure(store, session.lease, LITERAL("third"), 0, &error));
        store_release(store, session.lease);
    }
}
END_TEST

START_TEST(only_the_newest_generations_are_kept)
{
    struct store_lease lease = acquire(store, "s", STORE_CREATE);
    const char *snapshots[] = {"abc", "abd", "ebd", "dbeb"};
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(save(store, lease, "s", snapshots[i], 2), i + 1);
    ck_assert_str_eq(history("s", "generation"), "3 4 ");
    ck_assert_str_eq(history("s", "bytes"), "10 0 ");
    assert_contents("s", 3, "ebd");
    assert_contents("s", STORE_NEWEST, "dbeb");
    assert_fails(contents(named("s"), 2), ERROR_UNKNOWN_GENERATION, "has 0 and 3 to 4");
    assert_fails(contents(named("s"), 5), ERROR_UNKNOWN_GENERATION, "no generation 5");
    assert_fails(store_rewind(store, lease, 2, 9, &error), ERROR_UNKNOWN_GENERATION, "3 to 4");
    save(store, lease, "s", "z", UINT64_MAX);
    ck_assert_str_eq(history("s", "generation"), "3 4 5 ");
}
END_TEST

START_TEST(long_code_is_cut_between_characters)
{
    AUTO_BUFFER struct buffer code = {0};
    while (code.size < MIB)
        buffer_printf(&code, "€");
    struct store_commit commit = {.code = buffer_bytes(&code), .keep = 1};
    assert_succeeds(commit_chunk(store, acquire(store, "s", STORE_CREATE), LITERAL("a"), commit));
    const char *kept = history("s", "code");
    ck_assert_int_eq(strlen(kept), 16383 + 1);
    ck_assert_mem_eq(kept, code.data, 16383);
}
END_TEST

START_TEST(a_fork_has_the_generation_and_the_settings)
{
    struct store_lease lease = acquire(store, "s", STORE_CREATE);
    assert_succeeds(store_configure(store, lease, LITERAL("settings"), 0, &error));
    save(store, lease, "s", "ab", 9);
    save(store, lease, "s", "ac", 9);
    save(store, lease, "s", "ad", 9);
    struct store *other = open_store();
    assert_succeeds(store_fork(other, named("s"), 2, "Fork", 0, 0, NULL, &error));
    assert_succeeds(store_fork(other, named("s"), 0, "empty", 0, 0, NULL, &error));
    assert_fails(store_fork(other, named("s"), 1, "Fork", 0, 0, NULL, &error), ERROR_SESSION_EXISTS,
                 "'Fork'");
    assert_fails(store_fork(other, named("s"), 4, "late", 0, 0, NULL, &error), ERROR_UNKNOWN_GENERATION,
                 "1 to 3");
    assert_fails(store_fork(other, named("no"), 0, "late", 0, 0, NULL, &error), ERROR_UNKNOWN_SESSION,
                 "'no'");
    store_close(other);
    ck_assert_int_eq(collect(), 4);
    ck_assert_str_eq(sessions("tenant", "session"), "Fork empty s ");
    ck_assert_str_eq(sessions("tenant", "generation"), "2 0 3 ");
    ck_assert_str_eq(sessions("tenant", "size"), "2 0 2 ");

    struct store_session fork;
    assert_succeeds(store_acquire(store, &(struct store_claim){.name = named("Fork")}, &fork, &error));
    ck_assert(bytes_is(buffer_bytes(&fork.settings), "settings"));
    buffer_free(&fork.settings);
    ck_assert_int_eq(save(store, fork.lease, "Fork", "ace", 9), 3);
    assert_contents("Fork", 2, "ac");
    assert_contents("s", 3, "ad");
}
END_TEST

START_TEST(tenants_share_nothing)
{
    struct store_lease mine = acquire(store, "s", STORE_CREATE), theirs;
    int64_t id, generation;
    put(store, mine, LITERAL("secret"), &id);
    struct store_commit commit = {.chunks = {&id, 1}, .keep = 1};
    assert_succeeds(store_commit(store, mine, &commit, &generation, &error));

    struct store_name name = {"another", "s"};
    ck_assert_str_eq(sessions("another", "session"), "");
    assert_fails(contents(name, 1), ERROR_UNKNOWN_SESSION, "'s'");
    assert_fails(store_fork(store, name, 1, "copy", 0, 0, NULL, &error), ERROR_UNKNOWN_SESSION, "'s'");
    assert_fails(claim(store, (struct store_claim){.name = name}, &theirs), ERROR_UNKNOWN_SESSION, "'s'");
    assert_succeeds(claim(store, (struct store_claim){.name = name, .creation = STORE_CREATE}, &theirs));
    AUTO_BUFFER struct buffer out = {0};
    assert_fails(store_read_chunk(store, theirs.session_id, id, &out, &error), ERROR_STORE_DAMAGED,
                 "missing");
    assert_fails(store_commit(store, theirs, &commit, &generation, &error), ERROR_SAVE_FAILED,
                 "does not have");
    ck_assert_pstr_eq(contents(name, STORE_NEWEST), "");
}
END_TEST

START_TEST(a_refused_commit_changes_nothing)
{
    struct store_lease lease = acquire(store, "s", STORE_CREATE);
    int64_t early, generation;
    put(store, lease, LITERAL("a"), &early);
    int64_t wrong[][2] = {{STORE_NEW_CHUNK, STORE_NEW_CHUNK},
                          {early, early},
                          {STORE_NEW_CHUNK, -1},
                          {STORE_NEW_CHUNK, INT64_MAX},
                          {STORE_NEW_CHUNK, early + 1}};
    struct bytes chunk = LITERAL("b");
    struct store_commit commit = {.batch = {&chunk, 1}, .keep = 1};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        int64_t ids[] = {wrong[i][0], wrong[i][1]};
        commit.chunks = (struct store_chunks){ids, 2};
        assert_fails(store_commit(store, lease, &commit, &generation, &error), ERROR_SAVE_FAILED, "chunk");
        ck_assert(memcmp(ids, wrong[i], sizeof ids) == 0 && commit.stored_bytes == 0);
    }
    int64_t ids[] = {STORE_NEW_CHUNK, early};
    commit.chunks = (struct store_chunks){ids, 2};
    assert_succeeds(store_commit(store, lease, &commit, &generation, &error));
    assert_contents("s", 1, "ba");
    ck_assert_int_eq(collect(), 2);
}
END_TEST

/* As the caller does after a commit that went through, but whose answer was lost. */
START_TEST(a_commit_can_build_on_the_generation_before_the_newest)
{
    struct store_lease lease = acquire(store, "s", STORE_CREATE);
    save(store, lease, "s", "ab", 1);
    struct store_generation first;
    assert_succeeds(store_read_generation(store, named("s"), 1, &first, &error));
    save(store, lease, "s", "c", 1);
    int64_t generation;
    assert_succeeds(store_commit(store, lease, &(struct store_commit){.chunks = first.chunks, .keep = 1},
                                 &generation, &error));
    store_generation_free(&first);
    store_release(store, lease);
    ck_assert_int_eq(collect(), 2);
    assert_contents("s", 3, "ab");
}
END_TEST

START_TEST(quotas_count_what_is_in_use)
{
    struct store_lease first = acquire(store, "a", STORE_CREATE), second;
    struct store_claim wish = {.name = named("b"), .creation = STORE_CREATE, .max_sessions = 1};
    assert_fails(claim(store, wish, &second), ERROR_LIMIT, "1 sessions");
    assert_fails(store_fork(store, named("a"), 0, "b", 1, 0, NULL, &error), ERROR_LIMIT, "1 sessions");
    wish.max_sessions = 2;
    assert_succeeds(claim(store, wish, &second));

    AUTO_BUFFER struct buffer noise = {0};
    append_noise(&noise, 1, 6000);
    struct store_commit commit = {.keep = 1};
    first.max_storage = second.max_storage = 15000;
    assert_succeeds(commit_chunk(store, first, buffer_bytes(&noise), commit));
    assert_fails(commit_chunk(store, second, buffer_bytes(&noise), commit), ERROR_LIMIT, "15000 bytes");
    assert_succeeds(store_delete(store, first, &error));
    ck_assert_int_eq(collect(), 0);
    assert_succeeds(commit_chunk(store, second, buffer_bytes(&noise), commit));
    wish.name = named("c");
    assert_succeeds(claim(store, wish, &first));
}
END_TEST

START_TEST(a_damaged_chunk_is_reported_and_can_be_deleted)
{
    struct store_lease lease = acquire(store, "s", STORE_CREATE);
    save(store, lease, "s", "a", 9);
    save(store, lease, "s", "b", 9);
    sql("UPDATE chunks SET data = substr(data, 1, 9) WHERE id = (SELECT max(id) FROM chunks)");
    assert_fails(contents(named("s"), 2), ERROR_STORE_DAMAGED, "a chunk fails its checksum");
    assert_contents("s", 1, "a");
    sql("UPDATE generations SET chunks = substr(chunks, 2) WHERE number = 1");
    assert_fails(contents(named("s"), 1), ERROR_STORE_DAMAGED, "a list of chunks fails its checksum");
    assert_succeeds(store_delete(store, lease, &error));
    ck_assert_int_eq(collect(), 1); /* the one that only the damaged list knew of */
    ck_assert_int_eq(sql("SELECT count(*) FROM sessions"), 0);
}
END_TEST

START_TEST(a_newer_format_is_refused)
{
    close_store();
    sql(postgres != NULL ? "UPDATE format SET version = 3" : "PRAGMA user_version = 3");
    assert_fails(store_open(location, false, &error), ERROR_STORE_UNAVAILABLE, "format version 3");
}
END_TEST

START_TEST(one_supervisor_at_a_time_holds_a_session)
{
    struct store *other = open_store();
    struct store_lease lease = acquire(other, "s", STORE_CREATE), mine;
    save(other, lease, "s", "a", 9);
    assert_fails(claim(store, (struct store_claim){.name = named("s")}, &mine), ERROR_SESSION_BUSY, "'s'");
    assert_contents("s", 1, "a");
    store_release(other, lease);
    mine = acquire(store, "s", STORE_MUST_EXIST);
    ck_assert_int_gt(mine.fence, lease.fence);

    int64_t id;
    struct bytes chunk = LITERAL("b");
    assert_fails(commit_chunk(other, lease, chunk, (struct store_commit){0}), ERROR_LEASE_LOST, "taken");
    assert_fails(store_put(other, lease, (struct store_batch){&chunk, 1, NULL}, &id,
                           &(struct store_commit){0}, &error),
                 ERROR_LEASE_LOST, "taken");
    assert_fails(store_rewind(other, lease, 0, 9, &error), ERROR_LEASE_LOST, "taken");
    assert_fails(store_configure(other, lease, chunk, 0, &error), ERROR_LEASE_LOST, "taken");
    assert_fails(store_delete(other, lease, &error), ERROR_LEASE_LOST, "taken");
    store_release(other, lease);
    ck_assert_int_eq(save(store, mine, "s", "c", 9), 2);

    close_store();
    store = other;
    acquire(store, "s", STORE_MUST_EXIST);
    assert_fails(store_delete(store, lease, &error), ERROR_LEASE_LOST, "taken");
}
END_TEST

START_TEST(a_session_made_on_commit_is_unseen_until_then)
{
    struct store *other = open_store();
    struct store_lease dropped = acquire(other, "dropped", STORE_CREATE_ON_COMMIT);
    struct store_lease kept = acquire(other, "kept", STORE_CREATE_ON_COMMIT);
    int64_t id;
    put(other, dropped, LITERAL("a"), &id);
    ck_assert_str_eq(sessions("tenant", "session"), "");
    assert_fails(contents(named("kept"), 0), ERROR_UNKNOWN_SESSION, "'kept'");
    save(other, kept, "kept", "b", 9);
    store_release(other, dropped);
    store_close(other);
    ck_assert_str_eq(sessions("tenant", "session"), "kept ");
    ck_assert_int_eq(collect(), 1);
    ck_assert_int_eq(sql("SELECT count(*) FROM sessions"), 1);
}
END_TEST

START_TEST(a_killed_holder_leaves_nothing)
{
    close_store();
    pid_t child = fork();
    if (child == 0) {
        store = open_store();
        const char *names[] = {"taken", "left", "unseen"};
        for (int i = 0; i < 3; i++) {
            struct store_lease lease = acquire(store, names[i], STORE_CREATE_ON_COMMIT);
            if (i < 2)
                save(store, lease, names[i], "a", 9);
            put(store, lease, LITERAL("uncommitted"), &(int64_t){0});
        }
        raise(SIGKILL);
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
    /* The server needs a moment to see that the connection has closed. */
    while (postgres != NULL && sql("SELECT count(*) FROM holders JOIN pg_locks USING (pid)") > 0)
        usleep(10000);
    store = open_store();
    acquire(store, "taken", STORE_MUST_EXIST);
    if (postgres != NULL) {
        ck_assert_int_eq(collect(), 4); /* it might yet come back */
        sql("DELETE FROM holders WHERE pid NOT IN (SELECT pid FROM pg_stat_activity)");
    }
    ck_assert_int_eq(collect(), 2);
    ck_assert_int_eq(sql("SELECT count(*) FROM sessions"), 2);
    assert_contents("left", STORE_NEWEST, "a");
}
END_TEST

START_TEST(only_old_sessions_that_nobody_holds_expire)
{
    acquire(store, "held", STORE_CREATE);
    store_release(store, acquire(store, "old", STORE_CREATE));
    struct store_lease recent = acquire(store, "recent", STORE_CREATE);
    sql("UPDATE sessions SET used = used - 7200000000");
    store_release(store, recent);
    assert_succeeds(store_expire(store, 1e300, &error));
    ck_assert_str_eq(sessions("tenant", "session"), "held old recent ");
    assert_succeeds(store_expire(store, 3600, &error));
    ck_assert_str_eq(sessions("tenant", "session"), "held recent ");
}
END_TEST

START_TEST(one_supervisor_holds_thousands_of_leases)
{
    for (int i = 0; i < 2000; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        acquire(store, name, STORE_CREATE);
    }
    ck_assert_int_eq(sql("SELECT count(*) FROM sessions WHERE holder > 0"), 2000);
    close_store();
    ck_assert_int_eq(sql("SELECT count(*) FROM sessions WHERE holder = 0"), 2000);
}
END_TEST

enum {
    RACERS = 6,
    TURNS = 10
};

/* Adds a letter to the shared session on each turn, and forks it, and deletes the fork. */
static void race(int racer)
{
    store = open_store();
    char own[] = {(char)('0' + racer), '\0'};
    for (int turn = 0; turn < TURNS; turn++) {
        struct store_lease lease;
        while (!claim(store, (struct store_claim){.name = named("s"), .creation = STORE_CREATE}, &lease)) {
            ck_assert_msg(error.code == ERROR_SESSION_BUSY, "%s", error.message);
            usleep(1000);
        }
        char letters[MAX_CHUNKS];
        snprintf(letters, sizeof letters, "%s%c", contents(named("s"), STORE_NEWEST),
                 'A' + racer * TURNS + turn);
        save(store, lease, "s", letters + (strlen(letters) > 8), 2);
        store_release(store, lease);
        while (!store_fork(store, named("s"), STORE_NEWEST, own, 0, 0, NULL, &error))
            ck_assert_msg(error.code == ERROR_UNKNOWN_GENERATION, "%s", error.message);
        maintenance_collect(store, 1);
        ck_assert_msg(contents(named(own), STORE_NEWEST) != NULL, "%s", error.message);
        assert_succeeds(store_delete(store, acquire(store, own, STORE_MUST_EXIST), &error));
    }
    close_store();
}

START_TEST(supervisors_race_to_make_and_use_a_store)
{
    pid_t children[RACERS];
    for (int i = 0; i < RACERS; i++)
        if ((children[i] = fork()) == 0) {
            race(i);
            _exit(0);
        }
    for (int i = 0; i < RACERS; i++)
        assert_child_succeeded(children[i]);
    store = open_store();
    store_release(store, acquire(store, "s", STORE_MUST_EXIST));
    ck_assert_str_eq(history("s", "generation"), "59 60 ");
    ck_assert_int_eq(collect(), 9);
    assert_counters_are_right();
    ck_assert_int_eq(sql("SELECT count(*) FROM shares"), 0);
}
END_TEST

Suite *unit_suite(void)
{
    Suite *suite = suite_create("store");
    TCase *group = add_case(suite, "generations", set_up);
    tcase_add_test(group, a_commit_outlives_its_supervisor);
    tcase_add_test(group, generation_0_is_empty_and_has_the_tenants_seed);
    tcase_add_test(group, settings_stay_until_replaced);
    tcase_add_test(group, only_the_newest_generations_are_kept);
    tcase_add_test(group, long_code_is_cut_between_characters);
    tcase_add_test(group, a_fork_has_the_generation_and_the_settings);
    tcase_add_test(group, tenants_share_nothing);
    tcase_add_test(group, a_refused_commit_changes_nothing);
    tcase_add_test(group, a_commit_can_build_on_the_generation_before_the_newest);
    tcase_add_test(group, quotas_count_what_is_in_use);
    tcase_add_test(group, a_damaged_chunk_is_reported_and_can_be_deleted);
    tcase_add_test(group, a_newer_format_is_refused);
    group = add_case(suite, "leases", set_up);
    tcase_add_test(group, one_supervisor_at_a_time_holds_a_session);
    tcase_add_test(group, a_session_made_on_commit_is_unseen_until_then);
    tcase_add_test(group, a_killed_holder_leaves_nothing);
    tcase_add_test(group, only_old_sessions_that_nobody_holds_expire);
    tcase_add_test(group, one_supervisor_holds_thousands_of_leases);
    tcase_add_test(add_case(suite, "races", choose_location), supervisors_race_to_make_and_use_a_store);
    return suite;
}
