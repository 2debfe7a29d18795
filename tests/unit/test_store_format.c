/* Stores that earlier builds wrote, and their upgrade, on SQLite and on PostgreSQL. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "tests/unit/store_support.h"

#define OLD_HOLDER ((int64_t)1 << 61 | 12345)

static void read_fixture(const char *path, struct buffer *out)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY);
    ck_assert_msg(fd >= 0, "%s is missing: run this from the root of the source tree", path);
    char block[4096];
    for (ssize_t size; (size = read(fd, block, sizeof block)) > 0;)
        buffer_append(out, block, (size_t)size);
}

static void copy_fixture(const char *path)
{
    AUTO_BUFFER struct buffer data = {0};
    read_fixture(path, &data);
    store_close(open_store());
    sql("PRAGMA wal_checkpoint");
    AUTO_CLOSE int fd = open(path_of("store.db"), O_WRONLY | O_TRUNC);
    ck_assert_int_eq(write(fd, data.data, data.size), data.size);
}

static void set_up_version_1(void)
{
    choose_location();
    if (postgres == NULL) {
        copy_fixture("tests/store/fixtures/version-1.db");
        return;
    }
    AUTO_BUFFER struct buffer dump = {0};
    read_fixture("tests/store/fixtures/version-1.sql", &dump);
    sql(buffer_string(&dump));
}

static int64_t version(void)
{
    return sql(postgres != NULL ? "SELECT version FROM format" : "PRAGMA user_version");
}

/* Half an upgrade would fail the next one. */
static void assert_opens_whole(void)
{
    store = open_store();
    ck_assert_int_eq(version(), 2);
    assert_contents("fork", 2, "abd");
}

static void run_on(struct pipeline *pipeline, const char *text, int64_t argument)
{
    if (pipeline->connection == NULL) {
        assert_succeeds(libpq_load(&pipeline->pq, &error));
        pipeline_connect(pipeline, postgres);
    }
    pipeline_send_text(pipeline, text, argument);
    pipeline_wait(pipeline);
}

/*
 * The fixture has the session "s", saved as "abc" and "abd" and rewound to 1; "fork", from generation 2;
 * "text", with one compressed chunk; a deleted session; and a chunk that was put by a supervisor that then
 * died.
 */
START_TEST(format_version_1_opens_whole)
{
    store = open_store();
    ck_assert_int_eq(sql("SELECT count(*) FROM chunks"), 7);
    ck_assert_int_eq(collect(), 5);
    assert_contents("s", 1, "abc");
    assert_contents("s", 2, "abd");
    assert_contents("s", STORE_NEWEST, "abc");
    assert_contents("fork", 2, "abd");
    ck_assert_int_eq(strspn(contents(named("text"), 1), "x"), 100000);
    struct store_generation read;
    assert_succeeds(store_read_generation(store, named("text"), 1, &read, &error));
    ck_assert(read.hash_seed == 42 && read.size == 100000);
    ck_assert(bytes_is(buffer_bytes(&read.variables), "variables") &&
              bytes_is(buffer_bytes(&read.lost), "lost"));
    store_generation_free(&read);

    struct store_parent parent;
    assert_succeeds(store_read_parent(store, named("fork"), &parent, &error));
    ck_assert_int_eq(parent.session_id, 0);
    assert_succeeds(store_fork(store, named("s"), 1, "later", 0, 0, NULL, &error));
    assert_succeeds(store_delete(store, acquire(store, "later", STORE_MUST_EXIST), &error));

    struct store_session session;
    assert_succeeds(store_acquire(store, &(struct store_claim){.name = named("fork")}, &session, &error));
    ck_assert(bytes_is(buffer_bytes(&session.settings), "settings"));
    buffer_free(&session.settings);
    ck_assert_int_eq(save(store, session.lease, "fork", "abe", 9), 3);
    assert_succeeds(store_delete(store, acquire(store, "s", STORE_MUST_EXIST), &error));
    ck_assert_int_eq(collect(), 5);
    assert_contents("fork", 3, "abe");
    assert_succeeds(
        claim(store, (struct store_claim){.name = named("new"), .creation = STORE_CREATE, .max_storage = MIB},
              &session.lease));
    assert_counters_are_right();
}
END_TEST

START_TEST(supervisors_that_start_at_once_all_open_it)
{
    pid_t children[6];
    for (size_t i = 0; i < COUNT_OF(children); i++)
        if ((children[i] = fork()) == 0) {
            store = open_store();
            char name[] = {(char)('a' + i), '\0'};
            assert_succeeds(store_fork(store, named("s"), 2, name, 0, 0, NULL, &error));
            assert_contents(name, 2, "abd");
            _exit(0);
        }
    for (size_t i = 0; i < COUNT_OF(children); i++)
        assert_child_succeeded(children[i]);
    ck_assert_int_eq(version(), 2);
}
END_TEST

static int die(void *unused)
{
    (void)unused;
    return raise(SIGKILL);
}

static int die_at_commit(sqlite3 *connection)
{
    sqlite3_commit_hook(connection, die, NULL);
    return SQLITE_OK;
}

START_TEST(an_upgrade_that_is_killed_happens_whole_or_not_at_all)
{
    struct pipeline blocker = {0};
    if (postgres != NULL) { /* the upgrade comes to this table halfway */
        run_on(&blocker, "BEGIN", 0);
        run_on(&blocker, "SELECT * FROM cellkeep.shares", 0);
    }
    pid_t child = fork();
    if (child == 0) {
        sqlite3_auto_extension((void (*)(void))die_at_commit);
        open_store();
        _exit(0);
    }
    if (postgres != NULL) {
        while (sql("SELECT count(*) FROM pg_locks WHERE NOT granted") == 0)
            usleep(1000);
        kill(child, SIGKILL);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    if (postgres != NULL)
        pipeline_close(&blocker);
    assert_opens_whole();
}
END_TEST

/* The test takes the lock by which a supervisor of format 1 shows that it is there. */
START_TEST(a_store_that_an_older_supervisor_has_open_is_left_alone)
{
    struct pipeline old = {0};
    AUTO_CLOSE int fd = open(path_of("holders"), O_RDWR);
    struct flock lock = {.l_type = F_WRLCK, .l_start = OLD_HOLDER, .l_len = 1};
    if (postgres != NULL)
        run_on(&old, "SELECT pg_advisory_lock_shared($1)", OLD_HOLDER);
    else
        ck_assert_int_eq(fcntl(fd, F_OFD_SETLK, &lock), 0);
    assert_fails(store_open(location, false, &error), ERROR_STORE_UNAVAILABLE, "an older cellkeep has");
    if (postgres != NULL) {
        run_on(&old, "SELECT pg_advisory_unlock_all()", 0);
        pipeline_close(&old);
    }
    close_fd(&fd);
    ck_assert_int_eq(version(), 1);
    assert_opens_whole();
}
END_TEST

START_TEST(an_older_supervisor_that_has_just_read_the_version_cannot_join)
{
    static const char announce[] =
        "INSERT INTO cellkeep.holders VALUES ($1, 1, now(), now()) ON CONFLICT (id) DO UPDATE SET pid = 1";
    struct pipeline old = {0};
    run_on(&old, announce, OLD_HOLDER);
    ck_assert(!old.db.failed);
    store = open_store();
    run_on(&old, announce, OLD_HOLDER);
    ck_assert_ptr_nonnull(strstr(old.db.error.message, "\"version\""));
    pipeline_close(&old);
}
END_TEST

START_TEST(a_read_only_store_says_that_it_needs_an_upgrade)
{
    make_read_only();
    assert_fails(store_open(location, false, &error), ERROR_STORE_UNAVAILABLE, "cannot be upgraded");
    ck_assert_ptr_nonnull(strstr(error.message, "read-only"));
    ck_assert_int_eq(seteuid(getuid()), 0);
}
END_TEST

/*
 * Each session keeps one generation. "s" was saved as "abc", which is pinned, "abd" and "abe". "fork" began
 * at its generation 2, and was saved twice. "other" has one chunk, which may be shared by content.
 */
START_TEST(format_version_2_opens_whole)
{
    copy_fixture("tests/store/fixtures/version-2.db");
    store = open_store();
    ck_assert_str_eq(history_of("s"), "1* 3 ");
    ck_assert_str_eq(history_of("fork"), "4 ");
    assert_contents("s", 1, "abc");
    struct store_parent parent;
    assert_succeeds(store_read_parent(store, named("fork"), &parent, &error));
    ck_assert_str_eq(parent.name, "s");
    struct store_lease lease = acquire(store, "s", STORE_MUST_EXIST);
    struct bytes chunk = LITERAL("by content");
    struct store_commit commit = {0};
    assert_succeeds(store_put(store, lease, (struct store_batch){&chunk, 1, &(bool){true}}, &(int64_t){0},
                              &commit, &error));
    ck_assert_int_eq(commit.stored_bytes, 0);
    assert_succeeds(store_delete(store, lease, &error));
    ck_assert_int_eq(collect(), 5);
    assert_contents("fork", parent.base, "abd");
    assert_contents("fork", 4, "ag");
    assert_counters_are_right();
}
END_TEST

Suite *unit_suite(void)
{
    Suite *suite = suite_create("store formats");
    TCase *group = add_case(suite, "format 1", set_up_version_1);
    tcase_add_test(group, format_version_1_opens_whole);
    tcase_add_test(group, supervisors_that_start_at_once_all_open_it);
    tcase_add_test(group, an_upgrade_that_is_killed_happens_whole_or_not_at_all);
    tcase_add_test(group, a_store_that_an_older_supervisor_has_open_is_left_alone);
    if (getenv("CELLKEEP_TEST_POSTGRES") != NULL) {
        tcase_add_test(group, an_older_supervisor_that_has_just_read_the_version_cannot_join);
    } else {
        tcase_add_test(group, a_read_only_store_says_that_it_needs_an_upgrade);
        tcase_add_test(add_case(suite, "format 2", choose_location), format_version_2_opens_whole);
    }
    return suite;
}
