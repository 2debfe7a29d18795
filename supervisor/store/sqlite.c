/*
 * The SQLite driver. A store is a folder with `store.db`, its write-ahead log, and the empty file `holders`.
 * Each supervisor locks the byte of `holders` at its own number, and the kernel unlocks it however the
 * supervisor ends.
 */
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "policy/common/clock.h"
#include "supervisor/store/checkpointer.h"
#include "supervisor/store/db.h"
#include "supervisor/store/files.h"
#include "supervisor/store/store.h"

#define APPLICATION_ID 0x636b6570 /* "ckep" */
#define PAGE_SIZE_BYTES 4096
#define SPARE_ROOM (1 * MIB)
#define LOG_ROOM (2 * MIB) /* for one batch of chunks, and the rest of its commit */
#define AMPLE_ROOM (256 * MIB)
#define BUSY_SECONDS 10.0
/* A longer log is folded into the database at closing. That takes two fsyncs; reading it at opening is
 * quicker. */
#define MAX_LOG_AT_CLOSE (512 * KIB)

enum control {
    CONTROL_BEGIN_READ,
    CONTROL_BEGIN_WRITE,
    CONTROL_COMMIT,
    CONTROL_ROLLBACK,
    CONTROL_COUNT
};

static const char *const control_texts[CONTROL_COUNT] = {"BEGIN", "BEGIN IMMEDIATE", "COMMIT", "ROLLBACK"};

struct sqlite_db {
    struct db db;
    char path[PATH_MAX];
    int holders_fd;
    struct store_files files;
    sqlite3 *connection;
    struct checkpointer checkpointer;
    sqlite3_stmt *statements[SQL_STATEMENT_COUNT], *controls[CONTROL_COUNT];
    sqlite3_stmt *changes[SQL_STATEMENT_COUNT], *due_change; /* see statements_write_change */
    sqlite3_stmt *current;                                   /* the one that may have rows left */
    enum db_mode mode;
    bool durable, syncing;
    double busy_since;
};

static struct sqlite_db *sqlite_of(struct db *db)
{
    return CONTAINER_OF(db, struct sqlite_db, db);
}

static void fail_system(struct db *db, const char *action, int number)
{
    char text[128];
    bool full = number == ENOSPC || number == EDQUOT || number == EFBIG;
    db_fail(db, full ? ERROR_STORE_FULL : ERROR_STORE_UNAVAILABLE, "cannot %s the store %s: %s%s", action,
            db->name, strerror_r(number, text, sizeof text),
            number == EFBIG ? " (see ulimit -f)"
            : full          ? " (the disk is full)"
                            : "");
}

/* errno is that of the call that failed: sqlite3_system_errno misses the failures of a commit. */
static void fail(struct sqlite_db *self, int status)
{
    struct db *db = &self->db;
    int number = errno;
    switch (status & 0xff) {
    case SQLITE_NOMEM:
        db_fail_no_memory(db);
        break;
    case SQLITE_FULL:
        fail_system(db, "write to", ENOSPC);
        break;
    case SQLITE_NOTADB:
    case SQLITE_CORRUPT:
    case SQLITE_CONSTRAINT:
    case SQLITE_ERROR: /* the statements are fixed, so the tables must be wrong */
        db_fail_damaged(db, sqlite3_errmsg(self->connection));
        break;
    case SQLITE_READONLY:
        db_fail(db, ERROR_STORE_UNAVAILABLE, "cannot write to the store %s: it is read-only", db->name);
        break;
    case SQLITE_BUSY:
        db_fail(db, ERROR_STORE_UNAVAILABLE, "another process has kept the store %s locked for %g seconds",
                db->name, BUSY_SECONDS);
        break;
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
        if (status == SQLITE_IOERR_NOMEM)
            db_fail_no_memory(db);
        fail_system(db, "use", number != 0 ? number : EIO);
        break;
    default:
        db_fail(db, ERROR_STORE_UNAVAILABLE, "cannot use the store %s: %s", db->name, sqlite3_errstr(status));
    }
}

static bool check(struct sqlite_db *self, int status)
{
    if (status != SQLITE_OK)
        fail(self, status);
    return status == SQLITE_OK;
}

static void execute(struct sqlite_db *self, const char *text)
{
    errno = 0;
    if (!self->db.failed)
        check(self, sqlite3_exec(self->connection, text, NULL, NULL, NULL));
}

static void finish_current(struct sqlite_db *self)
{
    if (self->current != NULL)
        sqlite3_reset(self->current);
    self->current = NULL;
}

/* Makes the statement current, compiling it on first use. */
static bool prepare(struct sqlite_db *self, sqlite3_stmt **statement, const char *text)
{
    finish_current(self);
    errno = 0;
    if (*statement == NULL && !check(self, sqlite3_prepare_v3(self->connection, text, -1,
                                                              SQLITE_PREPARE_PERSISTENT, statement, NULL)))
        return false;
    self->current = *statement;
    return true;
}

static bool next(struct db *db)
{
    struct sqlite_db *self = sqlite_of(db);
    errno = 0;
    int status = sqlite3_step(self->current);
    if (status != SQLITE_ROW && status != SQLITE_DONE)
        fail(self, status);
    return status == SQLITE_ROW;
}

static int bind_value(sqlite3_stmt *statement, int index, const struct db_value *value)
{
    const void *data = value->bytes.size > 0 ? (const void *)value->bytes.data : "";
    if (value->type == DB_TYPE_INT)
        return sqlite3_bind_int64(statement, index, value->integer);
    if (value->type == DB_TYPE_TEXT)
        return sqlite3_bind_text64(statement, index, data, value->bytes.size, SQLITE_STATIC, SQLITE_UTF8);
    return sqlite3_bind_blob64(statement, index, data, value->bytes.size, SQLITE_STATIC);
}

/* Makes the statement current, with as many of the values as it takes. */
static bool prepare_call(struct sqlite_db *self, sqlite3_stmt **statement, const struct buffer *text,
                         struct db_call call)
{
    if (text->failed)
        db_fail_no_memory(&self->db);
    if (self->db.failed || !prepare(self, statement, (const char *)text->data))
        return false;
    for (int i = 0; (size_t)i < call.count && i < sqlite3_bind_parameter_count(*statement); i++)
        if (!check(self, bind_value(*statement, i + 1, &call.values[i])))
            return false;
    return true;
}

/* The caller has finished with a query's rows once it makes another query, or commits. */
static void make_due_change(struct sqlite_db *self)
{
    finish_current(self);
    self->current = take_pointer(&self->due_change);
    if (self->current != NULL)
        next(&self->db);
}

static bool query(struct db *db, struct db_call call)
{
    struct sqlite_db *self = sqlite_of(db);
    sqlite3_stmt **statement = &self->statements[call.statement], **change = &self->changes[call.statement];
    make_due_change(self);
    AUTO_BUFFER struct buffer text = {0};
    AUTO_BUFFER struct buffer change_text = {0};
    if ((*change != NULL || statements_write_change(&change_text, call.statement)) &&
        prepare_call(self, change, &change_text, call))
        self->due_change = *change;
    if (*statement == NULL)
        statements_write(&text, call.statement, DIALECT_SQLITE);
    return prepare_call(self, statement, &text, call) && next(db);
}

static void run(struct db *db, struct db_call call)
{
    query(db, call);
}

static int64_t column_integer(struct db *db, int column)
{
    return sqlite3_column_int64(sqlite_of(db)->current, column);
}

static struct bytes column_bytes(struct db *db, int column)
{
    struct sqlite_db *self = sqlite_of(db);
    const void *data = sqlite3_column_blob(self->current, column);
    if (data != NULL)
        return bytes_of(data, (size_t)sqlite3_column_bytes(self->current, column));
    if (sqlite3_errcode(self->connection) == SQLITE_NOMEM)
        db_fail_no_memory(db);
    return BYTES_NONE;
}

static void control(struct sqlite_db *self, enum control which)
{
    if (prepare(self, &self->controls[which], control_texts[which]))
        next(&self->db);
    finish_current(self);
}

static int64_t read_number(struct sqlite_db *self, const char *text)
{
    sqlite3_stmt *statement = NULL;
    bool found = !self->db.failed && prepare(self, &statement, text) && next(&self->db);
    int64_t number = found ? column_integer(&self->db, 0) : 0;
    finish_current(self);
    sqlite3_finalize(statement);
    return number;
}

/* SQLite's own handler sleeps for up to 100 ms, and transactions here take far less. */
static int on_busy(void *argument, int attempts)
{
    struct sqlite_db *self = argument;
    if (attempts == 0)
        self->busy_since = clock_now();
    usleep(attempts < 200 ? 50 : 1000);
    return clock_now() - self->busy_since < BUSY_SECONDS;
}

/* Copies the log into the database, and gives the log's space back to the disk. */
static void empty_log(struct sqlite_db *self)
{
    checkpointer_wait(&self->checkpointer);
    sqlite3_busy_handler(self->connection, NULL, NULL);
    sqlite3_wal_checkpoint_v2(self->connection, "main", SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_busy_handler(self->connection, on_busy, self);
}

/*
 * A log that the database has no room to take in can never start over, and then not even a deletion can be
 * written. So chunks are refused while the disk still has room for what is in the log, and a little more.
 * The database never shrinks, so it grows only if it leaves room for the log: its free pages are of no use
 * without that.
 */
static bool has_room(struct sqlite_db *self, uint64_t growth)
{
    struct statvfs disk;
    struct stat file;
    if (fstatvfs(self->holders_fd, &disk) != 0 || disk.f_blocks == 0)
        return true;
    uint64_t room = (geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
    if (room > AMPLE_ROOM + 2 * growth || stat(self->path, &file) != 0)
        return true;
    int64_t pages = read_number(self, "PRAGMA page_count") - read_number(self, "PRAGMA freelist_count");
    uint64_t needed = (uint64_t)pages * PAGE_SIZE_BYTES + growth, size = (uint64_t)file.st_size;
    bool may_grow = needed + growth > size; /* rows can take twice their size in pages */
    return room >= SPARE_ROOM + growth + (may_grow ? LOG_ROOM : 0) + (needed > size ? needed - size : 0);
}

static void begin(struct db *db, enum db_mode mode, size_t growth)
{
    struct sqlite_db *self = sqlite_of(db);
    self->mode = mode;
    /* After a change of schema ROLLBACK is compiled anew, so the last one may have run out of memory. */
    if (!sqlite3_get_autocommit(self->connection))
        control(self, CONTROL_ROLLBACK);
    store_files_check(&self->files, db);
    if (db->failed)
        return;
    if (mode == DB_READ) {
        control(self, CONTROL_BEGIN_READ);
        return;
    }
    bool syncing = self->durable && mode == DB_DURABLE;
    if (syncing != self->syncing) {
        execute(self, syncing ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
        self->syncing = syncing && !db->failed;
    }
    checkpointer_throttle(&self->checkpointer, growth);
    if (growth > 0 && !has_room(self, growth)) {
        empty_log(self);
        if (!has_room(self, growth))
            fail_system(db, "write to", ENOSPC);
    }
    if (!db->failed)
        control(self, CONTROL_BEGIN_WRITE);
}

static void commit(struct db *db)
{
    struct sqlite_db *self = sqlite_of(db);
    make_due_change(self);
    if (db->failed)
        return;
    control(self, CONTROL_COMMIT);
    if (self->mode == DB_DURABLE)
        store_files_check(&self->files, db);
}

static void rollback(struct db *db)
{
    struct sqlite_db *self = sqlite_of(db);
    finish_current(self);
    self->due_change = NULL;
    /* After some failures SQLite has rolled back already. */
    if (!sqlite3_get_autocommit(self->connection))
        control(self, CONTROL_ROLLBACK);
    if (db->error.code == ERROR_STORE_FULL)
        empty_log(self);
}

static struct flock holder_lock(int64_t holder)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = holder, .l_len = 1};
}

static enum db_presence presence(struct db *db, int64_t holder)
{
    struct flock lock = holder_lock(holder);
    if (fcntl(sqlite_of(db)->holders_fd, F_OFD_GETLK, &lock) != 0)
        fail_system(db, "test a lock of", errno);
    return lock.l_type == F_UNLCK ? DB_GONE : DB_PRESENT;
}

static double renew(struct db *db)
{
    (void)db;
    return INFINITY;
}

static bool log_is_short(const struct sqlite_db *self)
{
    char path[sizeof self->path + 4];
    snprintf(path, sizeof path, "%s-wal", self->path);
    struct stat status;
    return stat(path, &status) == 0 && status.st_size > 0 && (uint64_t)status.st_size <= MAX_LOG_AT_CLOSE;
}

static void close_db(struct db *db)
{
    struct sqlite_db *self = sqlite_of(db);
    checkpointer_close(&self->checkpointer);
    for (size_t i = 0; i < COUNT_OF(self->statements); i++) {
        sqlite3_finalize(self->statements[i]);
        sqlite3_finalize(self->changes[i]);
    }
    for (size_t i = 0; i < COUNT_OF(self->controls); i++)
        sqlite3_finalize(self->controls[i]);
    /* Folding rescues the commits of a log that was removed, but would also delete one that is not ours. */
    if (self->connection != NULL)
        sqlite3_db_config(self->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                          log_is_short(self) || store_files_are_replaced(&self->files), NULL);
    sqlite3_close(self->connection);
    store_files_free(&self->files);
    close_fd(&self->holders_fd);
    free(self);
}

static const struct db_driver driver = {begin,  run,      query,    next,  column_integer, column_bytes,
                                        commit, rollback, presence, renew, close_db};

static int on_commit(void *checkpointer, sqlite3 *connection, const char *name, int pages)
{
    (void)connection, (void)name;
    checkpointer_note(checkpointer, pages);
    return SQLITE_OK;
}

/* SQLite's own file system, but that it leaves a relative path as it is. It has no name until it is in use.
 */
static sqlite3_vfs relative;

static int keep_path(sqlite3_vfs *vfs, const char *path, int size, char *full)
{
    (void)vfs;
    return snprintf(full, (size_t)size, "%s", path) < size ? SQLITE_OK : SQLITE_CANTOPEN;
}

bool store_use_working_folder(struct error *error)
{
    const sqlite3_vfs *usual = sqlite3_vfs_find(NULL);
    if (usual == NULL)
        return error_no_memory(error);
    relative = *usual;
    relative.zName = "relative";
    relative.xFullPathname = keep_path;
    return sqlite3_vfs_register(&relative, true) == SQLITE_OK || error_no_memory(error);
}

static bool make_folders(char *path)
{
    if (mkdir(path, 0700) == 0 || errno == EEXIST)
        return true;
    char *slash = strrchr(path, '/');
    if (errno != ENOENT || slash == NULL || slash == path)
        return false;
    *slash = '\0';
    bool made = make_folders(path);
    *slash = '/';
    return made && (mkdir(path, 0700) == 0 || errno == EEXIST);
}

static void open_holders(struct sqlite_db *self, const char *folder)
{
    /* SQLite would take a path that starts with "file:" for a URI. */
    const char *prefix = folder[0] == '/' || folder[0] == '\0' ? "" : "./";
    char path[sizeof self->path];
    if ((size_t)snprintf(self->path, sizeof path, "%s%s/store.db", prefix, folder) >= sizeof path) {
        fail_system(&self->db, "open", ENAMETOOLONG);
        return;
    }
    snprintf(path, sizeof path, "%s", folder);
    if (!make_folders(path)) {
        fail_system(&self->db, "make", errno);
        return;
    }
    snprintf(path, sizeof path, "%s/holders", folder);
    self->holders_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (self->holders_fd < 0)
        fail_system(&self->db, "open", errno);
}

static void open_connection(struct sqlite_db *self)
{
    /* Private even in a folder that is not. Closing a descriptor of it would drop this process's locks. */
    if (mknod(self->path, S_IFREG | 0600, 0) != 0 && errno != EEXIST && errno != EPERM) {
        fail_system(&self->db, "make", errno);
        return;
    }
    errno = 0;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    if (!check(self, sqlite3_open_v2(self->path, &self->connection, flags, NULL)))
        return;
    sqlite3_extended_result_codes(self->connection, true);
    self->checkpointer.path = self->path;
    sqlite3_busy_handler(self->connection, on_busy, self);
    sqlite3_wal_hook(self->connection, on_commit, &self->checkpointer);
    /* Debian's default is to overwrite what is deleted, which makes deleting as slow as saving. Truncating
     * the log is slow too, so that is for when it has passed the checkpointer's bound. */
    execute(self, "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY;"
                  "PRAGMA journal_size_limit = 75497472");
}

/* Ends the transaction. After a failure, closing the connection undoes it. */
static void upgrade_and_commit(struct sqlite_db *self)
{
    char marks[128];
    snprintf(marks, sizeof marks, "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
             APPLICATION_ID, STORE_FORMAT_VERSION);
    execute(self, statements_upgrade(DIALECT_SQLITE));
    execute(self, marks);
}

static void create_tables(struct sqlite_db *self)
{
    /* The switch writes one page, to a file that has nothing to lose: a journal would only add fsyncs. */
    execute(self, "PRAGMA page_size = 4096; PRAGMA journal_mode = MEMORY; PRAGMA journal_mode = WAL;"
                  "BEGIN IMMEDIATE");
    execute(self, statements_schema(DIALECT_SQLITE));
    upgrade_and_commit(self);
}

/*
 * An older supervisor locks its byte before it reads the version, in its turn. So either it shows here, or it
 * will see the new version. Supervisors like this one do not show, since they lock theirs only after this.
 */
static void upgrade(struct sqlite_db *self)
{
    struct flock any = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(self->holders_fd, F_OFD_GETLK, &any) != 0)
        fail_system(&self->db, "test a lock of", errno);
    else if (any.l_type != F_UNLCK)
        db_fail_in_use(&self->db);
    execute(self, "BEGIN IMMEDIATE");
    upgrade_and_commit(self);
    db_explain_upgrade(&self->db);
}

static void check_format(struct sqlite_db *self)
{
    int64_t application = read_number(self, "PRAGMA application_id");
    int64_t version = read_number(self, "PRAGMA user_version");
    if (application == APPLICATION_ID && version == 1)
        upgrade(self);
    else if (application == APPLICATION_ID)
        db_check_version(&self->db, version);
    else if (application == 0 && read_number(self, "SELECT count(*) FROM sqlite_master") == 0)
        create_tables(self);
    else
        db_fail(&self->db, ERROR_STORE_DAMAGED,
                "%s is not a cellkeep store: it is another program's database", self->path);
}

/* If the database is a link, SQLite keeps the log and its index beside its target. */
static void note_files(struct sqlite_db *self, const char *folder)
{
    const char *real = sqlite3_db_filename(self->connection, "main");
    store_files_note(&self->files, &self->db, self->path, "");
    store_files_note(&self->files, &self->db, real, "-wal");
    store_files_note(&self->files, &self->db, real, "-shm");
    store_files_note(&self->files, &self->db, folder, "/holders");
}

/* SQLite does not wait for its locks while it changes to a log, so supervisors open a store one at a time. */
static void open_in_turn(struct sqlite_db *self, const char *folder)
{
    for (int attempts = 0; flock(self->holders_fd, LOCK_EX | LOCK_NB) != 0; attempts++)
        if (errno != EWOULDBLOCK || !on_busy(self, attempts)) {
            fail(self, errno == EWOULDBLOCK ? SQLITE_BUSY : SQLITE_IOERR);
            return;
        }
    open_connection(self);
    check_format(self);
    struct flock lock = holder_lock(self->db.holder);
    if (!self->db.failed && fcntl(self->holders_fd, F_OFD_SETLK, &lock) != 0)
        fail_system(&self->db, "open", errno);
    if (!self->db.failed)
        note_files(self, folder);
    /* Compiled now, since it must work when memory has run out. */
    if (!self->db.failed)
        prepare(self, &self->controls[CONTROL_ROLLBACK], control_texts[CONTROL_ROLLBACK]);
    flock(self->holders_fd, LOCK_UN);
}

struct db *db_open_sqlite(const char *folder, bool durable)
{
    struct sqlite_db *self = calloc(1, sizeof *self);
    if (self == NULL)
        return NULL;
    self->holders_fd = -1;
    self->durable = durable;
    /* So that a write past the file-size limit fails, instead of ending the process. */
    signal(SIGXFSZ, SIG_IGN);
    db_init(&self->db, &driver, folder);
    const char *path = relative.zName != NULL ? "." : folder;
    if (!self->db.failed)
        open_holders(self, path);
    if (!self->db.failed)
        open_in_turn(self, path);
    return &self->db;
}
