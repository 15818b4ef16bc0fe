/* bursts ROUNDS: two callers use the same CPU time in one leaf, one in bursts between sleeps and one at a stretch.
 * FRAME is the size of the frame between them and the leaf. */
#include <stdlib.h>
#include <unistd.h>

#include "burn.h"

#define APART __attribute__((noipa))

APART double leaf(double seconds) {
    volatile char buffer[FRAME];
    double start = cpu_seconds();
    buffer[0] = 1;
    BURN(seconds);
    return buffer[0] * cpu_seconds() - start;
}

APART double in_bursts(void) { return leaf(0.0005) + 1e-12; }
APART double at_a_stretch(double seconds) { return leaf(seconds) + 1e-12; }

int main(int argc, char **argv) {
    double owed = 0;
    for (int round = atoi(argv[1]); round--;) {
        for (int burst = 0; burst < 10; burst++) owed += in_bursts(), usleep(2000);
        owed -= at_a_stretch(owed);
    }
    return 0;
}
