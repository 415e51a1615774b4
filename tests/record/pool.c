/* A library with a pool of two threads. */
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

static sem_t wanted, done;
static double amount;

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* On a crowded machine, a thread that reads its clock all the time is never running at a tick. */
static void crunch(double seconds) {
    for (double end = thread_seconds() + seconds; thread_seconds() < end;)
        for (volatile int i = 0; i < 1000000; i++)
            continue;
}

static void *serve(void *unused) {
    while (sem_wait(&wanted) == 0) {
        crunch(amount);
        sem_post(&done);
    }
    return unused;
}

void open_pool(void) {
    pthread_t thread;
    sem_init(&wanted, 0, 0);
    sem_init(&done, 0, 0);
    for (int i = 0; i < 2; i++)
        pthread_create(&thread, NULL, serve, NULL);
}

void begin(double seconds) {
    amount = seconds / 2;
    sem_post(&wanted);
    sem_post(&wanted);
}

int wait_for_one(void) {
    return sem_wait(&done) == 0;
}

int wait_for_pool(double seconds) {
    begin(seconds);
    return wait_for_one() + wait_for_one();
}

/* The caller takes a third of the work, as with OpenMP. */
int work_with_pool(double seconds) {
    begin(seconds * 2 / 3);
    crunch(seconds / 3);
    return wait_for_one() + wait_for_one();
}
