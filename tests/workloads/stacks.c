/* stacks [SECONDS]: spends that CPU time in each kind of stack that an unwinder may get wrong.
 * tests/unwinding.rs lists who calls whom. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "burn.h"

#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif
/* Keeps the call before it from becoming a jump. */
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")
#define REPEAT(times, statement)                                      \
    for (double until = cpu_seconds() + seconds; cpu_seconds() < until;) \
        for (int round = 0; round < (times); round++) statement

static double seconds = 0.1;

FRAME void spin(void) { BURN(seconds); }

FRAME void *thread_entry(void *argument) {
    spin();
    NO_TAIL_CALL;
    return argument;
}

FRAME void handler(int signal) {
    spin();
    NO_TAIL_CALL;
}

FRAME void informed_handler(int signal, siginfo_t *info, void *context) {
    spin();
    NO_TAIL_CALL;
}

FRAME void raises(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    NO_TAIL_CALL;
}

FRAME void raises_on_other_stack(void) {
    stack_t stack = {.ss_sp = malloc(1 << 17), .ss_size = 1 << 17};
    struct sigaction action = {.sa_sigaction = informed_handler, .sa_flags = SA_ONSTACK | SA_SIGINFO};
    sigaltstack(&stack, NULL);
    sigaction(SIGUSR2, &action, NULL);
    raise(SIGUSR2);
    NO_TAIL_CALL;
}

FRAME void reads_clock(void) {
    struct timespec now;
    REPEAT(2000, clock_gettime(CLOCK_MONOTONIC, &now));
}

/* Built with -fno-builtin, most of this is spent in a PLT stub and a tiny leaf. */
FRAME void calls_library(void) { REPEAT(50000, __asm__ volatile("" : : "r"(labs(round)))); }

FRAME int tiny_leaf(int value) {
    for (volatile int step = 0; step < 8; step++) NO_TAIL_CALL;
    return value + 1;
}

/* Hardly more than a prologue and an epilogue. */
FRAME int tiny(int a, int b, int c) {
    volatile int local[4] = {a};
    return tiny_leaf(a) * b + tiny_leaf(c) * a + local[0];
}

FRAME void calls_tiny(void) { REPEAT(20000, __asm__ volatile("" : : "r"(tiny(round, round + 1, round + 2)))); }

/* On x86, GCC finds this frame through an expression that reads memory. */
FRAME void realigns(int length) {
    char aligned[64] __attribute__((aligned(64))), variable[length];
    __asm__ volatile("" : : "r"(aligned), "r"(variable) : "memory");
    spin();
    __asm__ volatile("" : : "r"(aligned), "r"(variable) : "memory");
}

FRAME int compare(const void *left, const void *right) {
    spin();
    NO_TAIL_CALL;
    return 0;
}

FRAME void sorts(void) {
    int pair[2] = {0};
    qsort(pair, 2, sizeof *pair, compare);
}

FRAME __attribute__((noreturn)) void never_returns(void) {
    spin();
    exit(0);
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc > 1) seconds = atof(argv[1]);
    pthread_create(&thread, NULL, thread_entry, NULL);
    pthread_join(thread, NULL);
    raises();
    raises_on_other_stack();
    reads_clock();
    calls_library();
    calls_tiny();
    realigns(argc * 100);
    sorts();
    if (seconds > 0) never_returns();
    return 1;
}
