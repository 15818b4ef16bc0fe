/* Waits in the way that its argument names, and prints "FUNCTION SECONDS" for the time that each such
 * function really spent off the CPU. It fails if a call is interrupted. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

static double wall_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static double off_cpu_seconds(void) { return wall_seconds() - cpu_seconds(); }

#define TIMED_BY(clock, name, ...)                    \
    __attribute__((noipa)) void *name(void *unused) { \
        double before = clock();                      \
        __VA_ARGS__;                                  \
        printf(#name " %f\n", clock() - before);      \
        return unused;                                \
    }
#define TIMED(...) TIMED_BY(off_cpu_seconds, __VA_ARGS__)
#define MUST(condition) do { if (!(condition)) abort(); } while (0)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int there[2], back[2];
static char byte;

/* Reading the CPU clock invites a preemption, which would be no part of the sleep. */
TIMED_BY(wall_seconds, napping, MUST(usleep(600000) == 0))
TIMED(dozing, for (int i = 0; i < 2000; i++) MUST(usleep(200) == 0))
TIMED(computing, BURN(0.3))
TIMED(locking, pthread_mutex_lock(&mutex))
TIMED(reading, MUST(read(there[0], &byte, 1) == 1))
TIMED(polling, MUST(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 600) == 0))
TIMED(reaping, if (fork() == 0) _exit(usleep(600000)); MUST(wait(NULL) > 0))
TIMED(stuck, pause())
TIMED(serving, for (int i = 0; i < 5000; i++) MUST(read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1))
TIMED(asking, for (int i = 0; i < 5000; i++) MUST(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1))

__attribute__((noipa)) void touching(long pages) {
    long size = sysconf(_SC_PAGESIZE);
    volatile char *memory = mmap(NULL, pages * size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, pages * size, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++) memory[page * size] = 1;
}

static pthread_t start(void *(*function)(void *)) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, function, NULL) == 0);
    return thread;
}

static void pin(int cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    MUST(sched_setaffinity(0, sizeof one, &one) == 0);
}

int main(int count, char **arguments) {
    MUST(pipe(there) == 0 && pipe(back) == 0);
    for (int index = 1; index < count; index++) {
        const char *word = arguments[index];
        if (!strcmp(word, "nap")) napping(NULL);
        if (!strcmp(word, "doze")) dozing(NULL);
        if (!strcmp(word, "compute")) computing(NULL);
        if (!strcmp(word, "stuck")) stuck(NULL);
        if (!strcmp(word, "touch")) touching(atol(arguments[++index]));
        if (!strcmp(word, "pin")) pin(atoi(arguments[++index]));
        if (!strcmp(word, "kinds")) {
            pthread_mutex_lock(&mutex);
            pthread_t threads[] = {start(locking), start(reading), start(polling), start(reaping)};
            napping(NULL);
            pthread_mutex_unlock(&mutex);
            MUST(write(there[1], &byte, 1) == 1);
            for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        }
        if (!strcmp(word, "crowd")) {
            pin(sched_getcpu());
            pthread_t threads[] = {start(computing), start(computing)};
            for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
        }
        if (!strcmp(word, "rally")) {
            pthread_t server = start(serving);
            asking(NULL);
            pthread_join(server, NULL);
        }
    }
}
