#include "supervisor/store/checkpointer.h"

#include "supervisor/thread/thread.h"

/* In pages of 4 KiB. */
enum {
    PASS_PAGES = 1024,     /* written between passes */
    LONG_LOG_PAGES = 4096, /* from here on, writes wait a little for the copy to catch up */
    FULL_LOG_PAGES = 16384 /* and from here on, for as long as that takes */
};

#define SHORT_WAIT_SECONDS 0.008
#define LARGE_WRITE_SIZE (64 * KIB)

/* A connection opens the log when it first reads. */
static bool open_once(const char *path, sqlite3 **connection)
{
    if (*connection == NULL &&
        (sqlite3_open_v2(path, connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK ||
         sqlite3_exec(*connection, "PRAGMA synchronous = NORMAL; PRAGMA user_version", NULL, NULL, NULL) !=
             SQLITE_OK))
        sqlite3_close(take_pointer(connection));
    return *connection != NULL;
}

/*
 * Before SQLite 3.51.3, a write that starts the log over just as a checkpoint begins makes the checkpoint
 * record pages as copied that are not, and they are lost. A reader throughout the pass rules that out: either
 * it reads the log, which then cannot start over, or it reads only the database, which then cannot be
 * written.
 */
static void copy_log(sqlite3 *copier, sqlite3 **reader)
{
    if (sqlite3_exec(*reader, "BEGIN; PRAGMA user_version", NULL, NULL, NULL) == SQLITE_OK)
        sqlite3_wal_checkpoint_v2(copier, "main", SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    if (sqlite3_exec(*reader, "ROLLBACK", NULL, NULL, NULL) != SQLITE_OK)
        sqlite3_close(take_pointer(reader));
}

/* A pass that fails leaves the log as it was. The writer meets the cause, and reports it. */
static void run_pass(const char *path, sqlite3 **copier, sqlite3 **reader)
{
    if (!open_once(path, copier) || !open_once(path, reader))
        return;
    copy_log(*copier, reader);
    /* SQLite syncs the database only in a pass that catches up, which is the one that a writer waits for. */
    sqlite3_file *file = NULL;
    if (sqlite3_file_control(*copier, "main", SQLITE_FCNTL_FILE_POINTER, &file) == SQLITE_OK)
        file->pMethods->xSync(file, SQLITE_SYNC_NORMAL | SQLITE_SYNC_DATAONLY);
}

/* A pass serves the requests that came before it began. */
static void *serve(void *argument)
{
    struct checkpointer *checkpointer = argument;
    unsigned served;
    do {
        served = atomic_load(&checkpointer->requests);
        run_pass(checkpointer->path, &checkpointer->copier, &checkpointer->reader);
    } while (atomic_fetch_sub(&checkpointer->requests, served) != served);
    return NULL;
}

/* The join goes by the time of day. If that is set back, the wait still ends with the pass. */
static void wait_at_most(struct checkpointer *checkpointer, double seconds)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct timespec deadline = thread_deadline((double)now.tv_sec + (double)now.tv_nsec / 1e9 + seconds);
    if (checkpointer->is_joinable && pthread_timedjoin_np(checkpointer->thread, NULL, &deadline) == 0)
        checkpointer->is_joinable = false;
}

void checkpointer_close(struct checkpointer *checkpointer)
{
    checkpointer_wait(checkpointer);
    sqlite3_close(checkpointer->reader);
    sqlite3_close(checkpointer->copier);
}

void checkpointer_note(struct checkpointer *checkpointer, int pages)
{
    if (pages < checkpointer->pages)
        checkpointer->pages_at_request = 0;
    checkpointer->pages = pages;
    if (pages - checkpointer->pages_at_request < PASS_PAGES && pages < LONG_LOG_PAGES)
        return;
    checkpointer->pages_at_request = pages;
    if (atomic_fetch_add(&checkpointer->requests, 1) > 0)
        return;
    checkpointer_wait(checkpointer);
    checkpointer->is_joinable = thread_start(&checkpointer->thread, serve, checkpointer) == 0;
    if (!checkpointer->is_joinable)
        atomic_store(&checkpointer->requests, 0);
}

void checkpointer_wait(struct checkpointer *checkpointer)
{
    if (checkpointer->is_joinable && pthread_join(checkpointer->thread, NULL) == 0)
        checkpointer->is_joinable = false;
}

void checkpointer_throttle(struct checkpointer *checkpointer, size_t growth)
{
    /* Those who fill the log wait first, and the longer the fuller it is, until a pass fits in the wait. */
    int excess = checkpointer->pages - (growth >= LARGE_WRITE_SIZE ? LONG_LOG_PAGES : 2 * LONG_LOG_PAGES);
    if (checkpointer->pages >= FULL_LOG_PAGES)
        checkpointer_wait(checkpointer);
    else if (excess >= 0)
        wait_at_most(checkpointer, SHORT_WAIT_SECONDS * (1 + (double)excess / LONG_LOG_PAGES));
}
