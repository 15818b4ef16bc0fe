/* `outer` spends 0.1 s itself, 0.3 s in an inlined function and 0.2 s in a called one. */
#include "burn.h"

static inline __attribute__((always_inline)) void inlined(void) { BURN(0.3); }

__attribute__((noinline)) void called(void) { BURN(0.2); }

__attribute__((noinline)) void outer(void) {
    inlined();
    called();
    BURN(0.1);
}

int main(void) {
    outer();
    return 0;
}
