#include "worker/snapshot/files/events.h"

#include <fcntl.h>
#include <sys/fanotify.h>

#include "worker/folders.h"
#include "worker/snapshot/files/mirror.h"
#include "worker/snapshot/stream/format.h"

/* Older headers lack these. */
#define INFO_FOLDER_AND_NAME 2 /* FAN_EVENT_INFO_TYPE_DFID_NAME */
#define EVENT_ARRIVED 0x180    /* FAN_MOVED_TO | FAN_CREATE */

/* Several times what the kernel's queue holds, so that only a job that is still writing can pass it. */
#define MAX_EVENTS 100000

/* fanotify_event_info_fid, and then file_handle. The handle's bytes follow, and then any name. */
struct info {
    uint8_t type, padding;
    uint16_t size;
    int32_t file_system[2];
    uint32_t handle_size;
    int32_t handle_type;
};

static uint64_t key_of(struct bytes handle)
{
    return format_key(handle);
}

uint64_t events_handle_of(const char *path)
{
    union {
        struct file_handle handle;
        uint8_t room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } found = {.handle.handle_bytes = MAX_HANDLE_SZ};
    int mount;
    return folder_events >= 0 && name_to_handle_at(AT_FDCWD, path, &found.handle, &mount, 0) == 0
               ? key_of(bytes_of(found.room + sizeof found.handle, found.handle.handle_bytes))
               : 0;
}

/*
 * An event in a folder that has no node can be passed over: that folder is outside the saved ones, or an
 * event in a folder above it tells of its arrival. The file is marked by its own handle too, as it may have
 * other names.
 */
static bool mark(const struct info *info, struct bytes rest, unsigned marks)
{
    struct node *first = mirror_find_handle(key_of(bytes_head(rest, info->handle_size)));
    bytes_skip(&rest, info->handle_size);
    struct bytes name = bytes_head(rest, strnlen((const char *)rest.data, rest.size));
    if (info->type != INFO_FOLDER_AND_NAME || bytes_is(name, ".")) {
        mirror_mark_ring(first, marks);
        return true;
    }
    for (struct node *folder = first; folder != NULL; folder = folder->twin != first ? folder->twin : NULL) {
        struct node *child = mirror_child(folder, name);
        if (child == NULL)
            return false;
        mirror_mark(child, marks);
    }
    return true;
}

static bool take_event(uint64_t mask, struct bytes infos, bool doubts_closes)
{
    bool is_written = (mask & FAN_MODIFY) != 0 || (doubts_closes && (mask & FAN_CLOSE_WRITE) != 0);
    unsigned marks = (is_written ? MARK_FORCE : 0) | ((mask & EVENT_ARRIVED) != 0 ? MARK_DEEP : 0);
    for (struct info info; infos.size >= sizeof info; bytes_skip(&infos, info.size)) {
        memcpy(&info, infos.data, sizeof info);
        if (info.size > infos.size || info.size < sizeof info + info.handle_size ||
            !mark(&info, bytes_of(infos.data + sizeof info, info.size - sizeof info), marks))
            return false;
    }
    return (mask & FAN_Q_OVERFLOW) == 0;
}

bool events_mark(bool doubts_closes)
{
    uint8_t events[16 * KIB];
    bool is_whole = true;
    for (size_t count = 0; folder_events >= 0 && count < MAX_EVENTS;) {
        ssize_t size = TEMP_FAILURE_RETRY(read(folder_events, events, sizeof events));
        if (size < 0 && errno == EAGAIN)
            return is_whole;
        struct bytes rest = bytes_of(events, size > 0 ? (size_t)size : 0);
        struct fanotify_event_metadata event;
        for (; rest.size >= sizeof event; bytes_skip(&rest, event.event_len), count++) {
            memcpy(&event, rest.data, sizeof event);
            if (event.vers != FANOTIFY_METADATA_VERSION || event.event_len < sizeof event ||
                event.event_len > rest.size)
                break;
            is_whole &=
                take_event(event.mask, bytes_of(rest.data + sizeof event, event.event_len - sizeof event),
                           doubts_closes);
        }
        /* The session has closed or replaced the descriptor. */
        if (size <= 0 || rest.size > 0)
            folder_events = -1;
    }
    return false;
}
