/* deep SECONDS SPELL [shallow]: two callers above a 100 KB frame, each with a leaf of its own, take
 * turns. caller_a gets 70% of each SPELL (in seconds) and caller_b 30%. With a third argument they
 * share half of it, and a shallow function gets the other half. */
#include <stdlib.h>
#include <string.h>

#include "burn.h"

#define SPIN(steps) \
    for (long step = 0; step < (steps); step++) __asm__ volatile("" ::: "memory")
/* The leaves must spin at one speed, and so lie alike in their cache lines. */
#define LEAF __attribute__((noipa, aligned(64)))

LEAF void leaf_a(long steps) { SPIN(steps); }
LEAF void leaf_b(long steps) { SPIN(steps); }
LEAF void shallow(long steps) { SPIN(steps); }

__attribute__((noipa)) void large_frame(void (*leaf)(long), long steps) {
    char buffer[100 * 1024];
#ifndef UNTOUCHED
    static int is_touched;
    if (!is_touched) is_touched = !!memset(buffer, 1, sizeof buffer);
#endif
    leaf(steps);
    __asm__ volatile("" : : "r"(buffer) : "memory");
}

__attribute__((noipa)) void caller_a(long steps) {
    large_frame(leaf_a, steps);
    __asm__ volatile("");
}

__attribute__((noipa)) void caller_b(long steps) {
    large_frame(leaf_b, steps);
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    double start = cpu_seconds();
    shallow(2000000);
    double spell = atof(argv[2]), steps_a_spell = spell * 2000000 / (cpu_seconds() - start);
    while (cpu_seconds() < atof(argv[1])) {
        for (double done = 0; done < 0.02; done += spell) {
            /* Spells vary in length, so that they do not beat with the sampling interval. */
            long steps = steps_a_spell * (0.5 + drand48()) / (argc > 3 ? 2 : 1);
            caller_a(steps * 0.7);
            caller_b(steps * 0.3);
            if (argc > 3) shallow(steps);
        }
    }
    return 0;
}
