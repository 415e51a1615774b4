/* Threads fight over one set of the rule cache. No reader may ever see a mix of two rules. */
#include "unwind/rule_cache.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>

enum {
    THREADS = 4,
    KEYS = 2 * RULE_CACHE_WAYS,
    ROUNDS = 1000000
};

static atomic_int hits;

static void *fight(void *seed) {
    uint64_t state = (uintptr_t)seed;
    for (int round = 0; round < ROUNDS; round++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        uint32_t key = 1 + (uint32_t)(state >> 40) % KEYS;
        union cached_rule rule;
        if (rule_cache_get(0, key, 0, &rule, RULE_CACHE_WORDS)) {
            for (int i = 2; i < RULE_CACHE_WORDS; i++)
                assert(rule.words[i] == (uint64_t)rule.function * key);
            hits++;
        } else {
            rule = (union cached_rule){.key = key, .size = 1, .function = (uint32_t)state};
            for (int i = 2; i < RULE_CACHE_WORDS; i++)
                rule.words[i] = (uint64_t)rule.function * key;
            rule_cache_put(0, &rule);
        }
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, fight, (void *)i);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("%d\n", hits);
}
