/* Three functions that take 60, 30 and 10% of the given CPU time. */
#include "burn.h"

__attribute__((noinline)) void sixty(double seconds) { BURN(seconds * 0.6); }
__attribute__((noinline)) void thirty(double seconds) { BURN(seconds * 0.3); }
__attribute__((noinline)) void ten(double seconds) { BURN(seconds * 0.1); }
