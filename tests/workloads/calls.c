/* Calls libc in a tight loop. Build it with -fno-builtin. */
#include <stdlib.h>
#include <string.h>

#include "burn.h"

int main(int argc, char **argv) {
    while (cpu_seconds() < 0.3) {
        for (int step = 0; step < 20000; step++) {
            if (argc > 1) {
                free(malloc(64));
            } else {
                volatile long sink = labs(step) + strlen(argv[0] + strlen(argv[0]));
                (void)sink;
            }
        }
    }
    return 0;
}
