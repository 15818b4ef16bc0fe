// Spends its time in longjmp, with a jmp_buf that is not on the stack.
#include <setjmp.h>
#include <time.h>

static jmp_buf buffer;

__attribute__((noinline)) static void jumps(void) {
    _longjmp(buffer, 1);
}

__attribute__((noinline)) static void catches(void) {
    if (!_setjmp(buffer))
        jumps();
}

int main(void) {
    while (clock() < CLOCKS_PER_SEC / 2)
        for (int round = 0; round < 100000; round++)
            catches();
}
