/* Burns in a coroutine of makecontext's. */
#include <ucontext.h>

#include "burn.h"

__attribute__((noipa)) void coroutine(void) { BURN(0.2); }

int main(void) {
    static char stack[1 << 16];
    ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inner.uc_link = &outer;
    makecontext(&inner, coroutine, 0);
    return swapcontext(&outer, &inner);
}
