/* As shares_lib.c, with all the time in a function that only the DWARF knows of. */
#include "burn.h"

static inline __attribute__((always_inline)) void inlined_burn(double seconds) { BURN(seconds); }

__attribute__((noinline)) void sixty(double seconds) { inlined_burn(seconds * 0.6); }
__attribute__((noinline)) void thirty(double seconds) { inlined_burn(seconds * 0.3); }
__attribute__((noinline)) void ten(double seconds) { inlined_burn(seconds * 0.1); }
