/*
 * What the store's tests share. Each test has a new store: a folder, or the database at
 * $CELLKEEP_TEST_POSTGRES. A snapshot is written as a string, with a letter for each chunk.
 */
#ifndef TESTS_UNIT_STORE_SUPPORT_H
#define TESTS_UNIT_STORE_SUPPORT_H

#include <ftw.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "policy/protocol/wire.h"
#include "supervisor/store/internal.h"
#include "supervisor/store/pipeline.h"
#include "tests/unit/unit.h"

enum {
    MAX_CHUNKS = 64
};

static struct error error;
static char scratch[256], folder[300];
static const char *postgres, *location;
static struct store *store;

static inline const char *path_of(const char *file)
{
    static char path[400];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    return path;
}

/* The caller takes back its effective uid. */
static inline void make_read_only(void)
{
    /* Root may write to anything. */
    if (geteuid() == 0) {
        const char *files[] = {"../..", "..", ".", "store.db", "holders"};
        for (size_t i = 0; i < COUNT_OF(files); i++)
            ck_assert_int_eq(chown(path_of(files[i]), 65534, 65534), 0);
        ck_assert_int_eq(seteuid(65534), 0);
    }
    ck_assert_int_eq(chmod(path_of("store.db"), 0400), 0);
}

static inline bool pack_entry(void *entries, const struct store_entry *entry, struct bytes settings)
{
    (void)settings;
    struct wire_map map = wire_begin_map(entries);
    wire_add_text(&map, "session", entry->name);
    wire_add_int(&map, "generation", entry->generation);
    wire_add_int(&map, "size", (int64_t)entry->size);
    wire_add_float(&map, "created", entry->created);
    wire_add_float(&map, "updated", entry->updated);
    return true;
}

/* Appends an array of all that store_list_sessions visits. */
static inline bool pack_sessions(struct store *source, const char *tenant, struct buffer *out,
                                 struct error *failure)
{
    AUTO_BUFFER struct buffer entries = {0};
    if (!store_list_sessions(source, tenant, "", pack_entry, &entries, failure))
        return false;
    size_t count = 0;
    struct bytes entry;
    for (struct wire_items items = {.rest = buffer_bytes(&entries), .left = SIZE_MAX};
         items.rest.size > 0 && wire_next(&items, &entry);)
        count++;
    wire_put_array(out, count);
    buffer_append_bytes(out, buffer_bytes(&entries));
    return true;
}

/* Runs a statement behind the store's back, and returns the first value that it gives. */
static inline int64_t sql(const char *text)
{
    int64_t value;
    if (postgres != NULL) {
        struct pipeline pipeline = {0};
        assert_succeeds(libpq_load(&pipeline.pq, &error));
        pipeline_connect(&pipeline, postgres);
        pipeline_send_text(&pipeline, "SET search_path = cellkeep", 0);
        pipeline_send_text(&pipeline, text, 0);
        value = pipeline_wait(&pipeline) ? pipeline_int(&pipeline.db, 0) : 0;
        ck_assert_msg(!pipeline.db.failed, "%s", pipeline.db.error.message);
        pipeline_close(&pipeline);
        return value;
    }
    sqlite3 *connection;
    sqlite3_stmt *statement;
    ck_assert_int_eq(sqlite3_open(path_of("store.db"), &connection), SQLITE_OK);
    ck_assert_int_eq(sqlite3_prepare_v2(connection, text, -1, &statement, NULL), SQLITE_OK);
    int status = sqlite3_step(statement);
    ck_assert_msg(status == SQLITE_ROW || status == SQLITE_DONE, "%s", sqlite3_errmsg(connection));
    value = sqlite3_column_int64(statement, 0);
    sqlite3_finalize(statement);
    sqlite3_close(connection);
    return value;
}

static inline struct store *open_store(void)
{
    struct store *opened;
    assert_succeeds((opened = store_open(location, false, &error)) != NULL);
    return opened;
}

static inline void close_store(void)
{
    store_close(take_pointer(&store));
}

static inline void choose_location(void)
{
    const char *temporary = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/cellkeep-test-XXXXXX", temporary != NULL ? temporary : "/tmp");
    ck_assert_ptr_nonnull(mkdtemp(scratch));
    snprintf(folder, sizeof folder, "%s/state/store", scratch);
    postgres = getenv("CELLKEEP_TEST_POSTGRES");
    location = postgres != NULL ? postgres : folder;
    if (postgres != NULL)
        sql("DROP SCHEMA IF EXISTS cellkeep CASCADE");
}

static inline void set_up(void)
{
    choose_location();
    store = open_store();
}

static inline int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static inline void tear_down(void)
{
    close_store();
    ck_assert_int_eq(nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static inline struct store_name named(const char *session)
{
    return (struct store_name){"tenant", session};
}

static inline bool claim(struct store *holder, struct store_claim wish, struct store_lease *lease)
{
    struct store_session session;
    if (!store_acquire(holder, &wish, &session, &error))
        return false;
    buffer_free(&session.settings);
    *lease = session.lease;
    return true;
}

static inline struct store_lease acquire(struct store *holder, const char *name, enum store_creation creation)
{
    struct store_lease lease;
    assert_succeeds(claim(holder, (struct store_claim){.name = named(name), .creation = creation}, &lease));
    return lease;
}

/* Bytes that do not compress, and that follow from `seed`. */
static inline void append_noise(struct buffer *out, uint64_t seed, size_t size)
{
    size_t end = out->size + size;
    while (out->size < end) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        buffer_append(out, &(uint32_t){seed >> 32}, sizeof(uint32_t));
    }
    out->size = end;
}

static inline void put(struct store *holder, struct store_lease lease, struct bytes chunk, int64_t *id)
{
    struct store_commit commit = {0};
    assert_succeeds(store_put(holder, lease, (struct store_batch){&chunk, 1, NULL}, id, &commit, &error));
}

/* Commits a snapshot of one new chunk. */
static inline bool commit_chunk(struct store *holder, struct store_lease lease, struct bytes chunk,
                                struct store_commit commit)
{
    int64_t id = STORE_NEW_CHUNK, generation;
    commit.chunks = (struct store_chunks){&id, 1};
    commit.batch = (struct store_batch){&chunk, 1, NULL};
    commit.size = chunk.size;
    return store_commit(holder, lease, &commit, &generation, &error);
}

/* Commits a generation of `count` chunks of which no two have consecutive ids. */
static inline void save_scattered(struct store_lease lease, size_t count, uint64_t keep)
{
    AUTO_FREE int64_t *ids = calloc(2 * count, sizeof *ids);
    AUTO_FREE struct bytes *chunks = calloc(2 * count, sizeof *chunks);
    struct store_commit commit = {.chunks = {ids, count}, .size = count, .keep = keep};
    assert_succeeds(
        store_put(store, lease, (struct store_batch){chunks, 2 * count, NULL}, ids, &commit, &error));
    for (size_t i = 0; i < count; i++)
        ids[i] = ids[2 * i];
    assert_succeeds(store_commit(store, lease, &commit, &(int64_t){0}, &error));
}

/* The contents of a generation, valid until the next call. NULL if it cannot be read. */
static inline const char *contents(struct store_name name, int64_t number)
{
    static struct buffer text;
    buffer_clear(&text);
    struct store_generation generation;
    if (!store_read_generation(store, name, number, &generation, &error))
        return NULL;
    bool read = true;
    for (size_t i = 0; read && i < generation.chunks.count; i++)
        read = store_read_chunk(store, generation.session_id, generation.chunks.ids[i], &text, &error);
    store_generation_free(&generation);
    return read ? buffer_string(&text) : NULL;
}

#define assert_contents(name, number, expected) ck_assert_pstr_eq(contents(named(name), number), expected)

/* As a worker would: letters that the newest generation has are not sent again. */
static inline int64_t save(struct store *holder, struct store_lease lease, const char *name,
                           const char *letters, uint64_t keep)
{
    struct store_generation newest;
    assert_succeeds(store_read_generation(holder, named(name), STORE_NEWEST, &newest, &error));
    AUTO_BUFFER struct buffer known = {0};
    for (size_t i = 0; i < newest.chunks.count; i++)
        assert_succeeds(store_read_chunk(holder, newest.session_id, newest.chunks.ids[i], &known, &error));
    int64_t ids[MAX_CHUNKS], generation;
    struct bytes chunks[MAX_CHUNKS];
    struct store_commit commit = {.chunks = {ids, strlen(letters)},
                                  .batch = {chunks, 0},
                                  .size = strlen(letters),
                                  .hash_seed = 7,
                                  .code = bytes_of_string(letters),
                                  .status = "ok",
                                  .keep = keep};
    for (size_t i = 0; letters[i] != '\0'; i++) {
        const uint8_t *old = known.size > 0 ? memchr(known.data, letters[i], known.size) : NULL;
        ids[i] = old != NULL ? newest.chunks.ids[old - known.data] : STORE_NEW_CHUNK;
        if (old == NULL)
            chunks[commit.batch.count++] = bytes_of(&letters[i], 1);
    }
    store_generation_free(&newest);
    assert_succeeds(store_commit(holder, lease, &commit, &generation, &error));
    return generation;
}

/* What all tenants have, worked out from the tables by the rule in docs/store.md. */
static inline int64_t stored_total(void)
{
    return sql(
        "SELECT CAST((SELECT coalesce(sum(bytes + 64), 0) FROM chunks) +"
        " (SELECT coalesce(sum(holds * span * 64), 0) FROM shares) +"
        " (SELECT coalesce(sum(256 + length(chunks) + length(code) + length(lost) + length(variables)), 0)"
        " FROM generations) + (SELECT coalesce(sum(CASE WHEN length(settings) > 1536"
        " THEN 512 + length(settings) ELSE 2048 END), 0) FROM sessions) AS bigint)");
}

static inline void assert_counters_are_right(void)
{
    ck_assert_int_eq(sql("SELECT CAST((SELECT coalesce(sum(bytes), 0) FROM usage) +"
                         " (SELECT sum(bytes) FROM row_usage) AS bigint)"),
                     stored_total());
}

/* Does all that maintenance would do in time, and returns the number of chunks that are left. */
static inline int64_t collect(void)
{
    store->is_writer = true;
    for (int sweeps = 0; sweeps < 4; sweeps++) {
        store->sweep_time = store->retry_time = 0;
        maintenance_collect(store, 60);
    }
    ck_assert_int_eq(sql("SELECT CAST((SELECT coalesce(sum(bytes), 0) FROM usage) -"
                         " (SELECT coalesce(sum(length(data)), 0) FROM chunks) AS bigint)"),
                     0);
    return sql("SELECT count(*) FROM chunks");
}

/* Each generation in the session's history, with a star if it is pinned. Valid until the next call. */
static inline const char *history_of(const char *session)
{
    static struct buffer text;
    buffer_clear(&text);
    AUTO_BUFFER struct buffer array = {0};
    assert_succeeds(store_pack_history(store, named(session), &array, &error));
    struct wire_items items = wire_items_of(buffer_bytes(&array));
    for (struct bytes item; wire_next(&items, &item);)
        buffer_printf(&text, "%d%s ", (int)wire_int(wire_get(item, "generation"), 0),
                      wire_bool(wire_get(item, "pinned"), false) ? "*" : "");
    return buffer_string(&text);
}

static inline void assert_child_succeeded(pid_t child)
{
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

static inline TCase *add_case(Suite *suite, const char *name, SFun before)
{
    TCase *group = tcase_create(name);
    tcase_add_checked_fixture(group, before, tear_down);
    suite_add_tcase(suite, group);
    return group;
}

#endif
