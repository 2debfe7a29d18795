/* The store's files, and its thread. */
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "supervisor/store/checkpointer.h"
#include "supervisor/store/queue.h"
#include "tests/unit/store_support.h"

static struct stat status_of(const char *file)
{
    struct stat status;
    ck_assert_int_eq(stat(path_of(file), &status), 0);
    return status;
}

START_TEST(the_store_is_private)
{
    ck_assert_int_eq(status_of(".").st_mode & 0777, 0700);
    const char *files[] = {"store.db", "store.db-wal", "store.db-shm", "holders"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        ck_assert_int_eq(status_of(files[i]).st_mode & 0777, 0600);
}
END_TEST

START_TEST(what_is_not_a_store_is_refused_and_left_alone)
{
    close_store();
    assert_fails(store_open(path_of("holders"), false, &error), ERROR_STORE_UNAVAILABLE, "Not a directory");
    assert_fails(store_open("", false, &error), ERROR_STORE_UNAVAILABLE, "No such file");
    sql("PRAGMA application_id = 0");
    assert_fails(store_open(folder, false, &error), ERROR_STORE_DAMAGED, "another program's database");
    ck_assert_int_eq(sql("PRAGMA application_id"), 0);

    AUTO_CLOSE int fd = open(path_of("store.db"), O_WRONLY | O_TRUNC);
    ck_assert_int_eq(write(fd, "these words are not a database", 30), 30);
    assert_fails(store_open(folder, false, &error), ERROR_STORE_DAMAGED, folder);
    ck_assert_int_eq(status_of("store.db").st_size, 30);
}
END_TEST

START_TEST(a_wrong_url_is_refused_without_its_password)
{
    const char *urls[] = {"postgresql://me:top@secret@127.0.0.1:1/db",
                          "postgresql://me:secret/top@127.0.0.1:1/db",
                          "postgresql://me:secret%zz@127.0.0.1:1/db",
                          "postgres://me:secret@127.0.0.1:1/db?no=1", "postgre://me:secret@127.0.0.1:1/db"};
    for (size_t i = 0; i < COUNT_OF(urls); i++) {
        assert_fails(store_open(urls[i], false, &error), ERROR_USAGE, "URL is not valid");
        ck_assert_ptr_null(strstr(error.message, "secret"));
    }
}
END_TEST

START_TEST(a_read_only_store_is_named)
{
    save(store, acquire(store, "s", STORE_CREATE), "s", "a", 9);
    close_store();
    sql("PRAGMA wal_checkpoint");
    make_read_only();
    store = open_store();
    struct store_lease lease;
    assert_fails(claim(store, (struct store_claim){.name = named("s")}, &lease), ERROR_STORE_UNAVAILABLE,
                 "read-only");
    ck_assert_ptr_nonnull(strstr(error.message, folder));
    assert_contents("s", 1, "a");
    ck_assert_int_eq(seteuid(getuid()), 0);
}
END_TEST

START_TEST(a_file_size_limit_is_named_and_loses_nothing)
{
    struct store_lease lease = acquire(store, "s", STORE_CREATE);
    save(store, lease, "s", "a", 9);
    AUTO_BUFFER struct buffer noise = {0};
    append_noise(&noise, 1, _i == 0 ? MIB : 8 * MIB); /* the larger one overflows SQLite's cache */
    struct rlimit before;
    ck_assert_int_eq(getrlimit(RLIMIT_FSIZE, &before), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB / 2, before.rlim_max}), 0);
    bool saved = commit_chunk(store, lease, buffer_bytes(&noise), (struct store_commit){.keep = 9});
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_fails(saved, ERROR_STORE_FULL, "File too large");
    ck_assert_ptr_nonnull(strstr(error.message, folder));
    ck_assert_int_eq(save(store, lease, "s", "ab", 9), 2);
    ck_assert_int_eq(collect(), 2);
}
END_TEST

START_TEST(space_is_reused_and_the_log_is_bounded)
{
    AUTO_BUFFER struct buffer noise = {0};
    append_noise(&noise, 1, 2 * MIB);
    struct store_lease lease = acquire(store, "s", STORE_CREATE);
    for (int i = 0; i < 60; i++) {
        assert_succeeds(commit_chunk(store, lease, buffer_bytes(&noise), (struct store_commit){.keep = 2}));
        maintenance_collect(store, 60);
        ck_assert_int_lt(status_of("store.db-wal").st_size, 72 * MIB);
    }
    close_store();
    ck_assert_int_lt(status_of("store.db").st_size, 7 * MIB);
}
END_TEST

static sqlite3 *writer;
static sqlite3_vfs *real_vfs;
static bool racing;

static void write_sql(const char *text)
{
    ck_assert_msg(sqlite3_exec(writer, text, NULL, NULL, NULL) == SQLITE_OK, "%s", sqlite3_errmsg(writer));
}

/* A checkpoint calls this just after it has read how long the log is. */
static int write_on_unfetch(sqlite3_file *file, sqlite3_int64 offset, void *page)
{
    (void)file, (void)offset, (void)page;
    if (racing) {
        racing = false;
        write_sql("INSERT INTO raced VALUES (1)");
    }
    return SQLITE_OK;
}

static int open_racing(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *out_flags)
{
    (void)vfs;
    static sqlite3_io_methods methods;
    int status = real_vfs->xOpen(real_vfs, name, file, flags, out_flags);
    if (status == SQLITE_OK && (flags & SQLITE_OPEN_MAIN_DB) != 0) {
        methods = *file->pMethods;
        methods.xUnfetch = write_on_unfetch;
        file->pMethods = &methods;
    }
    return status;
}

START_TEST(a_write_that_restarts_the_log_as_a_pass_begins_is_kept)
{
    close_store();
    AUTO_FREE char *path = strdup(path_of("store.db"));
    ck_assert_int_eq(sqlite3_open(path, &writer), SQLITE_OK);
    write_sql("CREATE TABLE raced (n); CREATE TABLE filler (data)");
    real_vfs = sqlite3_vfs_find(NULL);
    sqlite3_vfs vfs = *real_vfs;
    vfs.zName = "racing";
    vfs.xOpen = open_racing;
    sqlite3_vfs_register(&vfs, true);

    struct checkpointer *checkpointer = &(struct checkpointer){.path = path};
    checkpointer_note(checkpointer, INT16_MAX);
    checkpointer_wait(checkpointer);
    write_sql("INSERT INTO filler VALUES (zeroblob(50000)); PRAGMA wal_checkpoint");
    racing = true;
    checkpointer_note(checkpointer, INT16_MAX);
    checkpointer_wait(checkpointer);
    checkpointer_close(checkpointer);
    sqlite3_vfs_unregister(&vfs);
    ck_assert(!racing);

    write_sql("INSERT INTO raced VALUES (2); INSERT INTO filler VALUES (zeroblob(500000))");
    sqlite3_close(writer);
    ck_assert_int_eq(sql("SELECT count(*) FROM raced"), 2);
}
END_TEST

struct test_job {
    struct store_job job;
    char letter;
    pthread_t thread;
    struct test_job *follower; /* submitted when this one is done */
};

static struct store_queue *queue;
static char journal[8];

static bool run_job(struct store_job *job, struct store *target, struct error *failure)
{
    struct test_job *test = CONTAINER_OF(job, struct test_job, job);
    test->thread = pthread_self();
    uint32_t seed;
    return test->letter == 'b' ? error_set(failure, ERROR_LIMIT, "B")
                               : store_hash_seed(target, "t", &seed, failure);
}

static void finish_job(struct store_job *job, const struct error *failure)
{
    struct test_job *test = CONTAINER_OF(job, struct test_job, job);
    ck_assert(!pthread_equal(test->thread, pthread_self()));
    journal[strlen(journal)] = *(failure != NULL ? failure->message : &test->letter);
    if (test->follower != NULL)
        store_queue_submit(queue, &test->follower->job);
}

START_TEST(jobs_run_in_order_off_the_loop_and_all_finish)
{
    struct event_base *loop = event_base_new();
    assert_succeeds((queue = store_queue_create(loop, take_pointer(&store), &error)) != NULL);
    struct test_job jobs[4];
    for (int i = 0; i < 4; i++)
        jobs[i] = (struct test_job){.job = {.run = run_job, .done = finish_job}, .letter = (char)('a' + i)};
    jobs[2].follower = &jobs[3];
    store_queue_submit(queue, &jobs[0].job);
    store_queue_submit(queue, &jobs[1].job);
    ck_assert_str_eq(journal, "");
    while (strlen(journal) < 2)
        event_base_loop(loop, EVLOOP_ONCE);
    store_queue_submit(queue, &jobs[2].job);
    store_queue_free(queue);
    ck_assert_str_eq(journal, "aBcd");
    event_base_free(loop);
}
END_TEST

static struct store_lease long_lease;
static int64_t long_chunk;
static sem_t begun, released;

/* Each letter is a call that takes several transactions, or that one job makes many times. */
static bool run_long_call(struct store_job *job, struct store *target, struct error *failure)
{
    struct test_job *test = CONTAINER_OF(job, struct test_job, job);
    AUTO_BUFFER struct buffer out = {0};
    test->thread = pthread_self();
    sem_post(&begun);
    sem_wait(&released);
    usleep(2000); /* uses up its turn */
    switch (test->letter) {
    case 'f':
        return store_fork(target, named("s"), 1, "fork", 0, 0, NULL, failure);
    case 'r':
        return store_rewind(target, long_lease, 1, 999, failure);
    case 'c':
        return store_read_chunk(target, long_lease.session_id, long_chunk, &out, failure);
    case 'h':
        return store_pack_history(target, named("s"), &out, failure);
    default:
        return pack_sessions(target, "tenant", &out, failure);
    }
}

START_TEST(another_tenant_goes_in_the_middle_of_a_long_call)
{
    long_lease = acquire(store, "s", STORE_CREATE);
    save_scattered(long_lease, 3000, 999);
    long_chunk = sql("SELECT min(id) FROM chunks");
    for (int i = 0; i < 130; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        acquire(store, name, STORE_CREATE);
        assert_succeeds(store_rewind(store, long_lease, 0, 999, &error));
    }
    sem_init(&begun, 0, 0);
    sem_init(&released, 0, 0);
    struct event_base *loop = event_base_new();
    assert_succeeds((queue = store_queue_create(loop, take_pointer(&store), &error)) != NULL);
    struct test_job slow = {{.run = run_long_call, .done = finish_job, .tenant = "slow"},
                            .letter = "frhlc"[_i]};
    struct test_job quick = {{.run = run_job, .done = finish_job, .tenant = "quick"}, .letter = 'a'};
    store_queue_submit(queue, &slow.job);
    sem_wait(&begun);
    store_queue_submit(queue, &quick.job);
    sem_post(&released);
    store_queue_free(queue);
    event_base_free(loop);
    ck_assert_str_eq(journal, ((char[]){'a', slow.letter, '\0'}));
}
END_TEST

START_TEST(an_idle_queue_collects)
{
    struct store_lease lease = acquire(store, "s", STORE_CREATE);
    save(store, lease, "s", "abc", 9);
    assert_succeeds(store_delete(store, lease, &error));
    struct event_base *loop = event_base_new();
    assert_succeeds((queue = store_queue_create(loop, take_pointer(&store), &error)) != NULL);
    for (int tries = 0; sql("SELECT count(*) FROM chunks") > 0; tries++) {
        ck_assert_int_lt(tries, 6000);
        usleep(10000);
    }
    store_queue_free(queue);
    event_base_free(loop);
}
END_TEST

Suite *unit_suite(void)
{
    unsetenv("CELLKEEP_TEST_POSTGRES");
    Suite *suite = suite_create("store on SQLite");
    TCase *group = add_case(suite, "files", set_up);
    tcase_add_test(group, the_store_is_private);
    tcase_add_test(group, what_is_not_a_store_is_refused_and_left_alone);
    tcase_add_test(group, a_wrong_url_is_refused_without_its_password);
    tcase_add_test(group, a_read_only_store_is_named);
    tcase_add_loop_test(group, a_file_size_limit_is_named_and_loses_nothing, 0, 2);
    tcase_add_test(group, space_is_reused_and_the_log_is_bounded);
    tcase_add_test(group, a_write_that_restarts_the_log_as_a_pass_begins_is_kept);
    group = add_case(suite, "queue", set_up);
    tcase_add_test(group, jobs_run_in_order_off_the_loop_and_all_finish);
    tcase_add_loop_test(group, another_tenant_goes_in_the_middle_of_a_long_call, 0, 5);
    tcase_add_test(group, an_idle_queue_collects);
    return suite;
}
