#include "store/spool_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/entries.h"
#include "store/segment.h"

enum {
    SEGMENTS_IN_CAP = 8,
    MARK_BYTES = 25, /* a segment that says only that the spool has ended, or was trimmed */
    COPY_BYTES = 1 << 16,
};

static void adopt(struct spool_file *file, int descriptor) {
    struct stat status = {0};
    fstat(descriptor, &status);
    file->descriptor = descriptor;
    file->device = status.st_dev;
    file->inode = status.st_ino;
}

/* A daemon may have closed the descriptor, and the number may be one of its own files by now. */
static bool is_ours(const struct spool_file *file, struct stat *status) {
    return file->descriptor >= 0 && fstat(file->descriptor, status) == 0 &&
           status->st_dev == file->device && status->st_ino == file->inode;
}

void spool_file_close(struct spool_file *file) {
    if (is_ours(file, &(struct stat){0}))
        close(file->descriptor);
    file->descriptor = -1;
}

void spool_file_free(struct spool_file *file) {
    spool_file_close(file);
    free(file->path);
    free(file->spare_path);
    *file = (struct spool_file){.descriptor = -1, .max_bytes = file->max_bytes};
}

void spool_file_attach(struct spool_file *file, int descriptor, const char *path,
                       const char *spare_path) {
    spool_file_free(file);
    adopt(file, descriptor);
    file->path = *path ? strdup(path) : NULL;
    file->spare_path = *spare_path ? strdup(spare_path) : NULL;
}

static int write_all(int descriptor, struct bytes bytes) {
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = write(descriptor, bytes.data + done, bytes.size - done);
        if (written < 0 && errno != EINTR)
            return errno;
        done += written > 0 ? (size_t)written : 0;
    }
    return 0;
}

static int mark_as_trimmed(int descriptor) {
    struct sp_buffer mark = {0};
    segment_put_mark(&mark, TAG_DROPPED);
    int error = mark.failed ? ENOMEM : write_all(descriptor, buffer_bytes(&mark));
    buffer_free(&mark);
    return error;
}

static bool copy_range(int from, size_t start, size_t end, int to) {
    static char chunk[COPY_BYTES];
    for (ssize_t size; start < end; start += (size_t)size) {
        size =
            pread(from, chunk, end - start < COPY_BYTES ? end - start : COPY_BYTES, (off_t)start);
        if (size <= 0 || write_all(to, (struct bytes){chunk, (size_t)size}) != 0)
            return false;
    }
    return true;
}

static bool replace_by_tail(struct spool_file *file, size_t start, const struct stat *status) {
    int flags = O_RDWR | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC;
    int spare = file->path && file->spare_path ? open(file->spare_path, flags, 0600) : -1;
    if (spare < 0)
        return false;
    if (fchmod(spare, status->st_mode & 0777) != 0 || mark_as_trimmed(spare) != 0 ||
        !copy_range(file->descriptor, start, (size_t)status->st_size, spare) ||
        rename(file->spare_path, file->path) != 0) {
        unlink(file->spare_path);
        close(spare);
        return false;
    }
    close(file->descriptor);
    adopt(file, spare);
    return true;
}

/* Keeps the newest segments that fit in `room`. If they cannot be copied, as after the process has
 * lost its rights to the directory, the file starts afresh. Returns whether it kept any. */
static bool trim(struct spool_file *file, size_t room, const struct stat *status) {
    size_t first = 0, size = (size_t)status->st_size;
    while (first < file->start_count && size - file->starts[first] > room)
        first++;
    size_t start = first < file->start_count ? file->starts[first] : size;
    if (start < size && replace_by_tail(file, start, status)) {
        file->start_count -= first;
        for (size_t i = 0; i < file->start_count; i++)
            file->starts[i] = file->starts[first + i] - start + MARK_BYTES;
        return true;
    }
    file->start_count = 0;
    if (ftruncate(file->descriptor, 0) == 0)
        mark_as_trimmed(file->descriptor);
    return false;
}

static int make_room(struct spool_file *file, size_t needed, bool begins_segment,
                     struct stat *status) {
    if (!file->max_bytes || !S_ISREG(status->st_mode))
        return 0;
    /* There is always room left for the mark of the end. */
    size_t usable = file->max_bytes - (needed > MARK_BYTES ? MARK_BYTES : 0);
    if ((size_t)status->st_size + needed <= usable)
        return 0;
    if (MARK_BYTES + needed > usable)
        return EFBIG;
    size_t room = usable - MARK_BYTES - needed, most = usable / 4 * 3;
    bool kept = trim(file, room < most ? room : most, status);
    return !is_ours(file, status) ? EBADF : kept || begins_segment ? 0 : EFBIG;
}

static void note_segment(struct spool_file *file, size_t start) {
    if (file->start_count == MAX_SEGMENT_STARTS)
        memmove(file->starts, file->starts + 1, --file->start_count * sizeof *file->starts);
    file->starts[file->start_count++] = start;
    file->segment_bytes = 0;
}

int spool_file_append(struct spool_file *file, struct bytes bytes, bool begins_segment) {
    struct stat status;
    if (!is_ours(file, &status)) {
        int flags = (file->max_bytes ? O_RDWR : O_WRONLY) | O_APPEND | O_CREAT | O_NONBLOCK;
        file->descriptor = file->path ? open(file->path, flags | O_CLOEXEC, 0666) : -1;
        if (file->descriptor < 0)
            return file->path ? errno : EBADF;
        adopt(file, file->descriptor);
        if (!is_ours(file, &status))
            return EBADF;
    }
    if (status.st_size == 0 && S_ISREG(status.st_mode) && !begins_segment)
        return ESTALE; /* someone has emptied it */
    int error = make_room(file, bytes.size, begins_segment, &status);
    if (error)
        return error;
    if ((error = write_all(file->descriptor, bytes))) {
        if (ftruncate(file->descriptor, status.st_size) != 0 && S_ISREG(status.st_mode))
            return errno;
        return error;
    }
    if (begins_segment)
        note_segment(file, (size_t)status.st_size);
    file->segment_bytes += bytes.size;
    return 0;
}

bool spool_file_wants_segment(const struct spool_file *file) {
    return file->max_bytes && file->segment_bytes > file->max_bytes / SEGMENTS_IN_CAP;
}
