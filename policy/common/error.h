/*
 * The one error convention: a function that can fail returns false (or NULL) and fills the caller's
 * `struct error`. The message names the cause and, where there is one, the remedy.
 */
#ifndef POLICY_COMMON_ERROR_H
#define POLICY_COMMON_ERROR_H

#include "policy/common/bytes.h"

/* The strings are public: clients match on them. */
#define ERROR_CODES(X)                                                             \
    X(ERROR_INTERNAL, "internal")       /* a system call or library failed */      \
    X(ERROR_NO_MEMORY, "no_memory")     /* an allocation failed */                 \
    X(ERROR_USAGE, "usage")             /* a wrong command line or config file */  \
    X(ERROR_BAD_INPUT, "bad_input")     /* a file that the user wrote is wrong */  \
    X(ERROR_BAD_MESSAGE, "bad_message") /* bytes that are not the protocol */      \
    X(ERROR_TOO_LARGE, "too_large")     /* past a size or depth limit */           \
    X(ERROR_UNKNOWN_METHOD, "unknown_method")                                      \
    X(ERROR_BAD_PARAMS, "bad_params")                                              \
    X(ERROR_BAD_SESSION_NAME, "bad_session_name")                                  \
    X(ERROR_UNKNOWN_SESSION, "unknown_session")                                    \
    X(ERROR_UNKNOWN_GENERATION, "unknown_generation")                              \
    X(ERROR_SESSION_EXISTS, "session_exists")                                      \
    X(ERROR_SESSION_BUSY, "session_busy")   /* another supervisor holds it */      \
    X(ERROR_LEASE_LOST, "lease_lost")       /* another supervisor has taken it */  \
    X(ERROR_SUSPENDED, "session_suspended") /* its run waits for `resume` */       \
    X(ERROR_NOT_SUSPENDED, "not_suspended")                                        \
    X(ERROR_BAD_SNAPSHOT, "bad_snapshot") /* truncated, damaged or foreign */      \
    X(ERROR_SAVE_FAILED, "save_failed")                                            \
    X(ERROR_RESTORE_FAILED, "restore_failed")                                      \
    X(ERROR_STORE_FULL, "store_full")                                              \
    X(ERROR_STORE_DAMAGED, "store_damaged")                                        \
    X(ERROR_STORE_UNAVAILABLE, "store_unavailable")                                \
    X(ERROR_ISOLATION, "isolation_unavailable") /* this host cannot confine */     \
    X(ERROR_WORKER_FAILED, "worker_failed")                                        \
    X(ERROR_BAD_REF, "bad_ref")                                                    \
    X(ERROR_NOT_FOUND, "not_found") /* a module or a file */                       \
    X(ERROR_NOT_A_PACKAGE, "not_a_package")                                        \
    X(ERROR_OUTSIDE_PATHS, "outside_paths")                                        \
    X(ERROR_NAME_CLASH, "name_clash")                                              \
    X(ERROR_FILE, "file_error")      /* a workspace file operation failed */       \
    X(ERROR_LIMIT, "limit_exceeded") /* a limit or quota */                        \
    X(ERROR_UNAUTHORIZED, "unauthorized")                                          \
    X(ERROR_FORBIDDEN, "forbidden")                                                \
    X(ERROR_OVERLOADED, "overloaded") /* a queue is full: try again */             \
    X(ERROR_CANCELLED, "cancelled")                                                \
    X(ERROR_SHUTTING_DOWN, "shutting_down")                                        \
    X(ERROR_REPLY_LOST, "reply_lost")   /* a repeat of a request that has ended */ \
    X(ERROR_INTERRUPTED, "interrupted") /* or of one that a crash cut short */

#define ERROR_ENUMERATOR(enumerator, name) enumerator,
enum error_code {
    ERROR_CODES(ERROR_ENUMERATOR) ERROR_CODE_COUNT
};

struct error {
    enum error_code code;
    char message[1020];  /* valid UTF-8 */
    char errno_name[16]; /* such as "ENOENT", if a worker refused an operation on a file; or empty */
};

PRINTF_LIKE(4, 5)
void error_format(struct error *error, enum error_code code, int number, const char *format, ...);
PRINTF_LIKE(2, 3) void error_format_prefix(struct error *error, const char *format, ...);

/* Lets the analyser see, in every file, that the macros below are false. */
static inline bool error_false(void)
{
    return false;
}

/* Each is false, so that a failing function can end with `return error_set(...)`. */
#define error_set(error, code, ...) (error_format(error, code, 0, __VA_ARGS__), error_false())
/* Adds ": " and the text for errno. */
#define error_errno(error, code, ...) (error_format(error, code, errno, __VA_ARGS__), error_false())
/* Puts context and ": " before the message of an error that is already set. */
#define error_prefix(error, ...) (error_format_prefix(error, __VA_ARGS__), error_false())
#define error_no_memory(error) error_set(error, ERROR_NO_MEMORY, "cellkeep ran out of memory")

/* Zeroed memory, for the caller to free; or NULL. */
static inline MUST_CHECK void *allocate(size_t size, struct error *error)
{
    void *memory = calloc(1, size);
    if (memory == NULL)
        (void)error_no_memory(error);
    return memory;
}

/* For an error that is already set. Anything that does not look like the name of an errno is ignored. */
void error_name_errno(struct error *error, struct bytes name);

const char *error_code_name(enum error_code code);
enum error_code error_code_named(struct bytes name, enum error_code fallback);

#endif
