/* Many writers and one reader on a tiny ring. Every record must arrive whole, once and in order. */
#include "base/ring.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
    WRITERS = 16,
    RECORDS = 4000, /* of each */
    CAPACITY = 256,
    DISCARD_EVERY = 5,
};

static _Alignas(8) char data[CAPACITY];
static struct ring ring = {.data = data, .capacity = CAPACITY};
static atomic_long refusals;

static size_t size_of(uint32_t number) {
    return sizeof number + number * 7 % 61;
}

static void *reserve(size_t size) {
    void *record;
    for (; !(record = ring_reserve(&ring, size)); sched_yield())
        atomic_fetch_add_explicit(&refusals, 1, memory_order_relaxed);
    return record;
}

static void *write_records(void *argument) {
    uint32_t type = (uint32_t)(uintptr_t)argument;
    for (uint32_t number = 0; number < RECORDS; number++) {
        size_t size = size_of(number);
        if (number % DISCARD_EVERY == 0)
            ring_commit(memset(reserve(size), 0xff, size), size, RING_DISCARD);
        void *record = memset(reserve(size), (int)(type + number), size);
        if (number % 3 == 0)
            sched_yield(); /* let others commit behind an open record */
        ring_commit(memcpy(record, &number, sizeof number), size, type);
    }
    return NULL;
}

int main(void) {
    pthread_t writers[WRITERS];
    uint32_t expected[WRITERS] = {0}, type;
    for (uintptr_t i = 0; i < WRITERS; i++)
        pthread_create(&writers[i], NULL, write_records, (void *)(i + 1));
    for (int left = WRITERS * RECORDS; left; left--) {
        const uint8_t *record;
        while (!(record = ring_peek(&ring, &type)))
            sched_yield();
        assert(type >= 1 && type <= WRITERS);
        uint32_t number = expected[type - 1]++;
        assert(memcmp(record, &number, sizeof number) == 0);
        for (size_t i = sizeof number; i < size_of(number); i++)
            assert(record[i] == (uint8_t)(type + number));
        ring_release(&ring);
        if (left % 2)
            ring_rewind(&ring, CAPACITY / 2);
    }
    for (int i = 0; i < WRITERS; i++)
        pthread_join(writers[i], NULL);
    assert(!ring_peek(&ring, &type) && ring.head == ring.tail && !ring_reserve(&ring, CAPACITY));
    printf("%ld\n", (long)refusals);
}
