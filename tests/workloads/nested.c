/* Spends its time in main > outer > middle > inner, of which the last two are inlined.
 * Nothing but main is exported. The tests know the lines by their comments. */
#include "burn.h"

#ifndef SECONDS
#define SECONDS 0.06
#endif

static inline __attribute__((always_inline)) void inner(void) {
    BURN(SECONDS); /* in inner */
}

static inline __attribute__((always_inline)) void middle(void) { inner(); }

static __attribute__((noinline)) void outer(void) { middle(); }

#ifdef DEAD_CODE
/* Far longer than the program, so that its ranges, left at 0, cover all real code. */
static inline __attribute__((always_inline)) void dead_inlined(void) { __asm__ volatile(".fill 65536, 1, 0x90"); }
void dead(void) { dead_inlined(); }
#endif

int main(void) {
    outer();
    return 0;
}
