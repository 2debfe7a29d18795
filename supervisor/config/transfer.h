/* What a reload replaces, as the launcher sends it to the supervisor, which cannot read the file itself. */
#ifndef SUPERVISOR_CONFIG_TRANSFER_H
#define SUPERVISOR_CONFIG_TRANSFER_H

#include "supervisor/config/config.h"

/* It leaves out each upstream_proxy, which may hold a password. */
void config_pack(struct buffer *out, const struct config *config);
/*
 * Fills `fresh`, which starts as zeros and is the caller's to free. It shares with `current` each profile
 * that has not changed, and each tenant that has not and whose profiles have not.
 */
MUST_CHECK bool config_unpack(struct config *fresh, struct bytes packed, const struct config *current,
                              struct error *error);

#endif
