/* Two static functions between exported ones, which never run. They take 2/3 and 1/3 of the time. */
#include "burn.h"

void before(void) { BURN(9); }
static __attribute__((noinline)) void longer(void) { BURN(0.2); }
void between(void) { BURN(8); }
static __attribute__((noinline)) void shorter(void) { BURN(0.1); }

int main(void) {
    longer();
    shorter();
    return 0;
}
