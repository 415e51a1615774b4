/* The calls by which Python uses the store. */
#include <unistd.h>

#include "modules/modules.h"
#include "sampling/wall.h"
#include "store/drain.h"
#include "store/requests.h"
#include "store/subscribers.h"
#include "store/watcher.h"

/* Takes the lock, and brings the store up to now. */
static void lock_and_drain(bool settle) {
    pthread_mutex_lock(&work_lock);
    modules_refresh();
    drain_ring();
    drain_pools(true);
    if (config.period && config.wall)
        wall_report(settle);
}

uint32_t sp_subscribe(const struct sp_needs *needs) {
    lock_and_drain(true);
    struct subscriber *added = subscribers_add(needs);
    uint32_t number = added ? added->number : 0;
    pthread_mutex_unlock(&work_lock);
    return number;
}

void sp_describe(uint32_t subscriber, const char *preamble, size_t preamble_size,
                 const char *labels, size_t labels_size) {
    pthread_mutex_lock(&work_lock);
    struct subscriber *it = subscribers_find(subscriber);
    if (it) {
        buffer_empty(&it->description.preamble);
        buffer_empty(&it->description.labels);
        buffer_put(&it->description.preamble, preamble, preamble_size);
        buffer_put(&it->description.labels, labels, labels_size);
        segment_end(&it->stream.segment);
    }
    pthread_mutex_unlock(&work_lock);
}

void sp_attach(uint32_t subscriber, int descriptor, const char *path, const char *spare_path) {
    pthread_mutex_lock(&work_lock);
    struct subscriber *it = subscribers_find(subscriber);
    if (it) {
        spool_file_attach(&it->stream.file, descriptor, path, spare_path);
        segment_end(&it->stream.segment);
        it->stream.attached = true;
        subscribers_write(0, true);
    } else {
        close(descriptor);
    }
    pthread_mutex_unlock(&work_lock);
}

void sp_flush(bool settle) {
    lock_and_drain(settle);
    if (config.period)
        meters_count();
    subscribers_add_up();
    subscribers_write(0, true);
    if (!config.period) /* the watcher makes no rounds */
        requests_expire(clock_ns(CLOCK_MONOTONIC));
    subscribers_sweep();
    pthread_mutex_unlock(&work_lock);
}

struct sp_health sp_health(uint32_t subscriber) {
    pthread_mutex_lock(&work_lock);
    struct subscriber *it = subscribers_find(subscriber);
    struct sp_health health = it ? it->stream.health : (struct sp_health){0};
    pthread_mutex_unlock(&work_lock);
    return health;
}

void sp_list_unlabelled(bool settle, struct sp_buffer *out) {
    lock_and_drain(settle);
    requests_list_unlabelled(out);
    pthread_mutex_unlock(&work_lock);
}

void sp_take_unnamed(uint32_t subscriber, struct sp_buffer *out) {
    pthread_mutex_lock(&work_lock);
    struct subscriber *it = subscribers_find(subscriber);
    if (it) {
        *out = it->stream.segment.unnamed;
        it->stream.segment.unnamed = (struct sp_buffer){0};
    }
    pthread_mutex_unlock(&work_lock);
}

void sp_append(uint32_t subscriber, const char *entries, size_t size) {
    pthread_mutex_lock(&work_lock);
    struct subscriber *it = subscribers_find(subscriber);
    if (it && it->stream.attached) {
        buffer_put(&it->stream.segment.entries, entries, size);
        subscribers_write(0, true);
    }
    pthread_mutex_unlock(&work_lock);
}

void sp_take(uint32_t subscriber, enum sp_part part, uint64_t request, struct sp_buffer *out) {
    lock_and_drain(part == SP_INTERVAL);
    struct subscriber *it = subscribers_find(subscriber);
    if (it)
        subscriber_take(it, part, request, out);
    pthread_mutex_unlock(&work_lock);
}

void sp_release(struct sp_buffer *buffer) {
    buffer_free(buffer);
}

void sp_close(uint32_t subscriber) {
    lock_and_drain(true);
    struct subscriber *it = subscribers_find(subscriber);
    if (it && !it->closed)
        subscriber_close(it);
    pthread_mutex_unlock(&work_lock);
}

void sp_unsubscribe(uint32_t subscriber) {
    pthread_mutex_lock(&work_lock);
    struct subscriber *it = subscribers_find(subscriber);
    if (it)
        subscribers_remove(it);
    pthread_mutex_unlock(&work_lock);
}
