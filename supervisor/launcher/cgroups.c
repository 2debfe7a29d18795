#include "supervisor/launcher/cgroups.h"

#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "policy/common/random.h"

#define PREFIX "cellkeep-"
#define OWN_LEAF "supervisor"
#define CLAIM_ATTEMPTS 3

static const char *const controller_names[CONTROLLER_COUNT] = {
    [CONTROLLER_MEMORY] = "memory",
    [CONTROLLER_PIDS] = "pids",
    [CONTROLLER_CPU] = "cpu",
};

/* The folder of this process's cgroup, for each v1 controller and then for v2. Empty where there is none. */
#define UNIFIED CONTROLLER_COUNT
struct places {
    char paths[CONTROLLER_COUNT + 1][PATH_MAX];
};

static bool has_word(const char *list, const char *word)
{
    for (size_t length; *list != '\0'; list += length + (list[length] != '\0')) {
        length = strcspn(list, ", \n");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
    }
    return false;
}

static void read_memberships(struct places *within)
{
    char text[8192];
    if (!kernel_file_read(AT_FDCWD, "/proc/self/cgroup", text, sizeof text))
        return;
    for (char *rest = text, *line; (line = strsep(&rest, "\n")) != NULL;) {
        strsep(&line, ":");
        const char *names = strsep(&line, ":");
        for (size_t i = 0; line != NULL && i <= UNIFIED; i++)
            if (i == UNIFIED ? names[0] == '\0' : has_word(names, controller_names[i]))
                snprintf(within->paths[i], PATH_MAX, "%s", line);
    }
}

/* One line of mountinfo. A container's mount may show only a part of its hierarchy. */
static void read_mount(char *line, const struct places *within, struct places *places)
{
    char *tail = strstr(line, " - cgroup");
    if (tail == NULL)
        return;
    bool is_unified = strncmp(tail, " - cgroup2 ", strlen(" - cgroup2 ")) == 0;
    const char *options = strrchr(tail, ' ') + 1;
    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    const char *top = strsep(&line, " ");
    const char *mounted_at = strsep(&line, " ");
    if (mounted_at == NULL)
        return;
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    for (size_t i = 0; i <= UNIFIED; i++) {
        const char *own = within->paths[i];
        bool carries = i == UNIFIED ? is_unified : !is_unified && has_word(options, controller_names[i]);
        if (carries && own[0] != '\0' && strncmp(own, top, length) == 0 &&
            (own[length] == '/' || own[length] == '\0'))
            snprintf(places->paths[i], PATH_MAX, "%s%s", mounted_at, own + length);
    }
}

static void locate(struct places *places)
{
    struct places within = {0};
    read_memberships(&within);
    FILE *mounts = fopen("/proc/self/mountinfo", "re");
    if (mounts == NULL)
        return;
    AUTO_FREE char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;)
        read_mount(line, &within, places);
    fclose(mounts);
}

static void remove_folder(int parent, const char *name)
{
    AUTO_CLOSEDIR DIR *listing = listing_open(parent, name);
    /* The kernel refuses this for a cgroup's files, which go with their folder. */
    for (const char *entry; (entry = listing_next(listing)) != NULL;)
        unlinkat(dirfd(listing), entry, AT_REMOVEDIR);
    unlinkat(parent, name, AT_REMOVEDIR);
}

static int lock_folder(int parent, const char *name)
{
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) != 0)
        close_fd(&folder);
    return folder;
}

static bool is_supervisors_name(const char *name)
{
    int length = 0;
    sscanf(name, PREFIX "%*[0-9]-%*8[0-9a-f]%n", &length);
    return length > 0 && name[length] == '\0';
}

static void sweep(int parent)
{
    AUTO_CLOSEDIR DIR *listing = listing_open(parent, ".");
    for (const char *name; (name = listing_next(listing)) != NULL;) {
        AUTO_CLOSE int abandoned = is_supervisors_name(name) ? lock_folder(parent, name) : -1;
        if (abandoned >= 0)
            remove_folder(parent, name);
    }
}

/* Another supervisor's sweep can take the folder between its making and its locking. */
static int claim_folder(int parent, const char *name)
{
    for (int attempt = 0; attempt < CLAIM_ATTEMPTS; attempt++) {
        if (mkdirat(parent, name, 0755) != 0)
            return -1;
        AUTO_CLOSE int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder >= 0 && flock(folder, LOCK_EX) == 0 && faccessat(folder, "cgroup.procs", F_OK, 0) == 0)
            return take_fd(&folder);
        int cause = errno;
        unlinkat(parent, name, AT_REMOVEDIR);
        errno = cause;
    }
    return -1;
}

static void note_obstacle(struct cgroups *cgroups, const char *path, const char *reason)
{
    snprintf(cgroups->obstacle, sizeof cgroups->obstacle, "%s: %s", path, reason);
}

static const struct hierarchy *add_hierarchy(struct cgroups *cgroups, const char *path, bool is_unified)
{
    AUTO_CLOSE int parent = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* To start a process in a v2 cgroup, one must be able to write this file in the common ancestor. */
    if (parent < 0 || (is_unified && faccessat(parent, "cgroup.procs", W_OK, AT_EACCESS) != 0))
        return NULL;
    sweep(parent);
    int folder = claim_folder(parent, cgroups->name);
    if (folder < 0)
        return NULL;
    cgroups->hierarchies[cgroups->count] = (struct hierarchy){take_fd(&parent), folder, is_unified};
    return &cgroups->hierarchies[cgroups->count++];
}

/* Moves the launcher, and the supervisor while it lives. */
static bool move_both(const struct cgroups *cgroups, int folder, const char *members)
{
    return kernel_file_write(folder, members, "0") &&
           (getppid() != cgroups->supervisor ||
            kernel_file_write(folder, members, "%d", cgroups->supervisor));
}

static bool holds_only_both(const struct cgroups *cgroups)
{
    char members[64];
    if (!kernel_file_read(cgroups->unified->parent, "cgroup.procs", members, sizeof members))
        return false;
    for (char *rest = members; *rest != '\0'; rest += strspn(rest, "\n")) {
        long member = strtol(rest, &rest, 10);
        if (member != getpid() && member != cgroups->supervisor)
            return false;
    }
    return members[0] != '\0';
}

/* Outside the root, a v2 cgroup can hand controllers down only while no process is in it. */
static bool vacate_parent(struct cgroups *cgroups)
{
    int folder = cgroups->unified->folder;
    if (!holds_only_both(cgroups) || mkdirat(folder, OWN_LEAF, 0755) != 0)
        return false;
    cgroups->has_moved = true;
    return move_both(cgroups, folder, OWN_LEAF "/cgroup.procs");
}

static bool hand_down(struct cgroups *cgroups, enum controller controller)
{
    const struct hierarchy *unified = cgroups->unified;
    const char *name = controller_names[controller];
    if (!kernel_file_write(unified->parent, "cgroup.subtree_control", "+%s", name) &&
        !(errno == EBUSY && vacate_parent(cgroups) &&
          kernel_file_write(unified->parent, "cgroup.subtree_control", "+%s", name)))
        return false;
    return kernel_file_write(unified->folder, "cgroup.subtree_control", "+%s", name);
}

static void open_unified(struct cgroups *cgroups, const char *path)
{
    char offered[256];
    cgroups->unified = add_hierarchy(cgroups, path, true);
    if (cgroups->unified == NULL ||
        !kernel_file_read(cgroups->unified->parent, "cgroup.controllers", offered, sizeof offered)) {
        note_obstacle(cgroups, path, strerror(errno));
    } else if (!has_word(offered, "memory") || !has_word(offered, "pids")) {
        note_obstacle(cgroups, path, "the memory and pids controllers are not delegated to it");
    } else if (!hand_down(cgroups, CONTROLLER_MEMORY) || !hand_down(cgroups, CONTROLLER_PIDS)) {
        note_obstacle(cgroups, path, "cellkeep shares this cgroup with other processes");
    } else {
        cgroups->controllers[CONTROLLER_MEMORY] = cgroups->controllers[CONTROLLER_PIDS] = cgroups->unified;
        if (has_word(offered, "cpu") && hand_down(cgroups, CONTROLLER_CPU))
            cgroups->controllers[CONTROLLER_CPU] = cgroups->unified;
    }
}

static void release_hierarchy(const struct cgroups *cgroups, struct hierarchy *hierarchy)
{
    remove_folder(hierarchy->parent, cgroups->name);
    close_fd(&hierarchy->folder);
    close_fd(&hierarchy->parent);
}

static void open_legacy(struct cgroups *cgroups, const struct places *places)
{
    size_t count_before = cgroups->count;
    for (size_t i = 0; i < CONTROLLER_COUNT; i++) {
        /* Controllers that are mounted together share a folder. */
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(places->paths[i], places->paths[earlier]) == 0)
                cgroups->controllers[i] = cgroups->controllers[earlier];
        if (cgroups->controllers[i] == NULL)
            cgroups->controllers[i] = add_hierarchy(cgroups, places->paths[i], false);
        if (cgroups->controllers[i] == NULL && i != CONTROLLER_CPU) {
            note_obstacle(cgroups, places->paths[i], strerror(errno));
            while (cgroups->count > count_before)
                release_hierarchy(cgroups, &cgroups->hierarchies[--cgroups->count]);
            cgroups->controllers[CONTROLLER_MEMORY] = NULL;
            return;
        }
    }
}

void cgroups_open(struct cgroups *cgroups, pid_t supervisor)
{
    *cgroups = (struct cgroups){.supervisor = supervisor, .obstacle = "no cgroup file system is mounted"};
    snprintf(cgroups->name, sizeof cgroups->name, PREFIX "%d-%08x", supervisor, (uint32_t)random_bits());
    struct places places = {0};
    locate(&places);
    const char *delegated = getenv("CELLKEEP_CGROUP");
    if (delegated != NULL && delegated[0] != '\0')
        snprintf(places.paths[UNIFIED], PATH_MAX, "%s", delegated);
    if (places.paths[UNIFIED][0] != '\0')
        open_unified(cgroups, places.paths[UNIFIED]);
    if (!cgroups_can_cap(cgroups) && places.paths[CONTROLLER_MEMORY][0] != '\0')
        open_legacy(cgroups, &places);
}

static void return_to_parent(const struct cgroups *cgroups)
{
    const struct hierarchy *unified = cgroups->unified;
    for (size_t i = 0; i < CONTROLLER_COUNT; i++) {
        (void)!kernel_file_write(unified->folder, "cgroup.subtree_control", "-%s", controller_names[i]);
        (void)!kernel_file_write(unified->parent, "cgroup.subtree_control", "-%s", controller_names[i]);
    }
    move_both(cgroups, unified->parent, "cgroup.procs");
}

void cgroups_close(struct cgroups *cgroups)
{
    if (cgroups->has_moved)
        return_to_parent(cgroups);
    while (cgroups->count > 0)
        release_hierarchy(cgroups, &cgroups->hierarchies[--cgroups->count]);
}

bool cgroups_can_cap(const struct cgroups *cgroups)
{
    return cgroups->controllers[CONTROLLER_MEMORY] != NULL && cgroups->controllers[CONTROLLER_PIDS] != NULL;
}
