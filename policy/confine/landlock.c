#include "policy/confine/landlock.h"

#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"

/* Newer than the headers of Debian 12. */
#define ACCESS_TRUNCATE (1ULL << 14)
#define ACCESS_IOCTL_DEV (1ULL << 15)
#define ACCESS_RESOLVE_UNIX (1ULL << 16)
#define SCOPE_ABSTRACT_UNIX_SOCKET (1ULL << 0)
#define SCOPE_SIGNAL (1ULL << 1)
#define ABI_DEVICE_CONTROL 5

struct ruleset_attributes {
    uint64_t handled_access_fs, handled_access_net, scoped;
};

#define ACCESS_TO_FILES                                                                          \
    (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | \
     ACCESS_TRUNCATE | ACCESS_IOCTL_DEV)

static const uint64_t granted[] = {
    [LANDLOCK_MOVE] = LANDLOCK_ACCESS_FS_REFER,
    [LANDLOCK_LIST] = LANDLOCK_ACCESS_FS_READ_DIR,
    [LANDLOCK_READ] = LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE,
    [LANDLOCK_DEVICE] = ACCESS_TO_FILES & ~LANDLOCK_ACCESS_FS_EXECUTE,
    [LANDLOCK_PLAIN_FILES] = LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_READ_FILE |
                             LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE | LANDLOCK_ACCESS_FS_MAKE_REG |
                             LANDLOCK_ACCESS_FS_REMOVE_FILE,
    [LANDLOCK_WRITE] = ~(LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK | ACCESS_IOCTL_DEV),
};

/* All that a version can deny. */
static struct ruleset_attributes attributes_of(int abi)
{
    return (struct ruleset_attributes){
        .handled_access_fs = (ACCESS_TRUNCATE - 1) | (abi >= LANDLOCK_ABI_TRUNCATION ? ACCESS_TRUNCATE : 0) |
                             (abi >= ABI_DEVICE_CONTROL ? ACCESS_IOCTL_DEV : 0) |
                             (abi >= LANDLOCK_ABI_UNIX_PATHS ? ACCESS_RESOLVE_UNIX : 0),
        .scoped = abi >= LANDLOCK_ABI_SCOPES ? SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL : 0};
}

static bool is_unknown(struct ruleset_attributes attributes)
{
    AUTO_CLOSE int ruleset = (int)syscall(NR_LANDLOCK_CREATE_RULESET, &attributes, sizeof attributes, 0);
    return ruleset < 0 && (errno == EINVAL || errno == E2BIG);
}

int landlock_abi(void)
{
    /* Asked once, so that a template and all its sessions act on the same answer. */
    static int known = -1;
    if (known < 0) {
        int abi = (int)syscall(NR_LANDLOCK_CREATE_RULESET, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
        /* Some kernels of RHEL 9 report ABI 6, and then refuse its scope for signals. */
        while (abi >= LANDLOCK_ABI_REPARENTING && is_unknown(attributes_of(abi)))
            abi--;
        known = abi >= LANDLOCK_ABI_REPARENTING ? abi : 0;
    }
    return known;
}

static uint64_t handled_access(void)
{
    return attributes_of(landlock_abi()).handled_access_fs;
}

static int create_ruleset(struct ruleset_attributes attributes, struct error *error)
{
    int ruleset = (int)syscall(NR_LANDLOCK_CREATE_RULESET, &attributes, sizeof attributes, 0);
    if (ruleset < 0)
        error_format(error, ERROR_ISOLATION, errno, "cannot create a Landlock ruleset");
    return ruleset;
}

int landlock_deny_all(struct error *error)
{
    return create_ruleset(attributes_of(landlock_abi()), error);
}

int landlock_deny_files(struct error *error)
{
    return create_ruleset(
        (struct ruleset_attributes){.handled_access_fs = handled_access() & ~ACCESS_RESOLVE_UNIX}, error);
}

int landlock_deny_signals(struct error *error)
{
    /* Under an inner domain that judges files, every outer one forbids moving them unless it grants that. */
    return create_ruleset(
        (struct ruleset_attributes){.handled_access_fs = LANDLOCK_ACCESS_FS_REFER, .scoped = SCOPE_SIGNAL},
        error);
}

bool landlock_grant(int ruleset, const char *path, enum landlock_grant grant, struct error *error)
{
    AUTO_CLOSE int fd = path_pin(path);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot open %s for Landlock", path);
    struct sys_landlock_path_beneath_attr rule = {
        .parent_fd = fd,
        .allowed_access =
            granted[grant] & handled_access() & (S_ISDIR(status.st_mode) ? ~0ULL : ACCESS_TO_FILES),
    };
    if (syscall(NR_LANDLOCK_ADD_RULE, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot add a Landlock rule for %s", path);
    return true;
}

bool landlock_enforce(int ruleset, struct error *error)
{
    if (syscall(NR_LANDLOCK_RESTRICT_SELF, ruleset, 0) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot enforce Landlock");
    return true;
}
