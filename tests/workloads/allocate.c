/* Calls malloc and free in a tight loop. Build it with -fno-builtin. */
#include <stdlib.h>

#include "burn.h"

int main(void) {
    while (cpu_seconds() < 0.2)
        for (int step = 0; step < 20000; step++) free(malloc(64));
    return 0;
}
