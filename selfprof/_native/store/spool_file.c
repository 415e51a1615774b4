#include "store/spool_file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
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
    int higher =
        descriptor <= STDERR_FILENO ? fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
    if (higher >= 0) { /* the host has closed a standard stream, and may yet print to it */
        close(descriptor);
        descriptor = higher;
    }
    fstat(descriptor, &status);
    file->descriptor = descriptor;
    file->device = status.st_dev;
    file->inode = status.st_ino;
    file->size = (size_t)status.st_size;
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
    struct stat named; /* another process may have set our file aside, and taken its name */
    bool has_name = file->path && stat(file->path, &named) == 0 && named.st_ino == file->inode;
    int spare = has_name && file->spare_path ? open(file->spare_path, flags, 0600) : -1;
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
    if (!file->max_bytes)
        return 0;
    /* There is always room left for the mark of the end. */
    size_t usable = file->max_bytes - (needed > MARK_BYTES ? MARK_BYTES : 0);
    if ((size_t)status->st_size + needed <= usable)
        return 0;
    if (MARK_BYTES + needed > usable)
        return EFBIG;
    size_t room = usable - MARK_BYTES - needed, most = usable / 4 * 3;
    bool kept = trim(file, room < most ? room : most, status);
    if (!is_ours(file, status))
        return EBADF;
    file->size = (size_t)status->st_size;
    return kept || begins_segment ? 0 : EFBIG;
}

static void note_segment(struct spool_file *file, size_t start) {
    if (file->start_count == MAX_SEGMENT_STARTS)
        memmove(file->starts, file->starts + 1, --file->start_count * sizeof *file->starts);
    file->starts[file->start_count++] = start;
    file->segment_bytes = 0;
}

static int reopen(struct spool_file *file, struct stat *status) {
    spool_file_close(file);
    if (!file->path)
        return EBADF;
    int flags = (file->max_bytes ? O_RDWR : O_WRONLY) | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC;
    int descriptor = open(file->path, flags, 0666);
    if (descriptor < 0)
        return errno;
    size_t size = file->size;
    adopt(file, descriptor);
    file->size = size;
    return is_ours(file, status) ? 0 : EBADF;
}

/* Someone has cut or replaced the file. It goes on from the end of a segment that is whole. */
static int go_back(struct spool_file *file, struct stat *status) {
    size_t end = 0;
    while (file->start_count && (end = file->starts[--file->start_count]) > (size_t)status->st_size)
        end = 0;
    file->size = end;
    return ftruncate(file->descriptor, status->st_size = (off_t)end) == 0 ? 0 : errno;
}

/* A device or a pipe. Nothing can follow half a record there, and SIGPIPE must not reach the host.
 */
static int append_for_good(struct spool_file *file, struct bytes bytes) {
    sigset_t broken_pipe, previous;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &previous);
    int error = file->lasting_error ? file->lasting_error : write_all(file->descriptor, bytes);
    if (error == EPIPE && !file->lasting_error)
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return file->lasting_error = error;
}

int spool_file_append(struct spool_file *file, struct bytes bytes, bool begins_segment) {
    struct stat status;
    bool is_open = is_ours(file, &status) && !(file->path && status.st_nlink == 0);
    int error = is_open ? 0 : reopen(file, &status);
    if (!error && !S_ISREG(status.st_mode))
        return append_for_good(file, bytes);
    if (!error && (size_t)status.st_size < file->size && !(error = go_back(file, &status)))
        error = begins_segment ? 0 : ESTALE;
    if (error || (error = make_room(file, bytes.size, begins_segment, &status)))
        return error;
    file->size = (size_t)status.st_size;
    if ((error = write_all(file->descriptor, bytes)))
        return ftruncate(file->descriptor, status.st_size) == 0 ? error : errno;
    if (begins_segment)
        note_segment(file, file->size);
    file->size += bytes.size;
    file->segment_bytes += bytes.size;
    return 0;
}

bool spool_file_wants_segment(const struct spool_file *file) {
    return file->max_bytes && file->segment_bytes > file->max_bytes / SEGMENTS_IN_CAP;
}
