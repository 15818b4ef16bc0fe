/* Burns CPU time by the thread's own clock, so that a workload's true shares hold on a busy machine. */
#include <time.h>

static inline __attribute__((always_inline)) double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* A macro, so that the time is the calling function's own and not an inlined frame's. */
#define BURN(seconds)                                                  \
    do {                                                               \
        double burn_until = cpu_seconds() + (seconds);                 \
        do {                                                           \
            unsigned burn_state = 1;                                   \
            for (int burn_step = 0; burn_step < 200000; burn_step++) { \
                burn_state = burn_state * 33 + burn_step;              \
                __asm__ volatile("" : "+r"(burn_state));               \
            }                                                          \
        } while (cpu_seconds() < burn_until);                          \
    } while (0)
