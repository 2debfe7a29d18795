/* libpq, loaded on first use: with its TLS, LDAP and Kerberos libraries it would slow every command's start.
 */
#ifndef SUPERVISOR_STORE_LIBPQ_H
#define SUPERVISOR_STORE_LIBPQ_H

#include <libpq-fe.h>

#include "policy/common/error.h"

/* The headers of libpq 13, which RHEL 9 has, lack these. libpq_load refuses a library that does. */
#ifndef LIBPQ_HAS_PIPELINING
#define PGRES_PIPELINE_SYNC 10
int PQenterPipelineMode(PGconn *connection);
int PQpipelineSync(PGconn *connection);
#endif

/* clang-format off */
#define LIBPQ_FUNCTIONS(X)                                                                                   \
    X(backendPID) X(clear) X(connectdbParams) X(conninfoFree) X(conninfoParse) X(consumeInput)               \
    X(enterPipelineMode) X(errorMessage) X(finish) X(flush) X(getResult) X(getlength) X(getvalue) X(isBusy)  \
    X(ntuples) X(pipelineSync) X(resultErrorField) X(resultStatus) X(sendPrepare) X(sendQueryParams)         \
    X(sendQueryPrepared) X(setNoticeProcessor) X(setnonblocking) X(socket) X(status)
/* clang-format on */

/* Each member is the function whose name is PQ and the member's. */
#define LIBPQ_MEMBER(name) __typeof__(PQ##name) *(name);
struct libpq {
    LIBPQ_FUNCTIONS(LIBPQ_MEMBER)
};

/* The library stays loaded. */
MUST_CHECK bool libpq_load(struct libpq *pq, struct error *error);
/* Checks a URL, and writes it without its password or options. No message quotes the URL. */
MUST_CHECK bool libpq_describe(const struct libpq *pq, const char *url, char *name, size_t size,
                               struct error *error);

#endif
