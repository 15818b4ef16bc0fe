/* Calls itself through generated stubs, as CPython does under -X perf: first through the stub of 3.12, which has no
 * frame record, and then through that of 3.15, which has one. Other generated code calls `api`, over a stale return
 * address. Link it with -rdynamic. */
#include <string.h>
#include <sys/mman.h>

#include "burn.h"

#define APART __attribute__((noipa))
#define evaluate _PyEval_EvalFrameDefault

typedef void Stub(long depth, long, long, void evaluate(long));

__attribute__((section(".PyRuntime"))) Stub *stubs[2];

/* sub $8,%rsp; call *%rcx; add $8,%rsp; ret */
static const unsigned char bare[] = {0x48, 0x83, 0xec, 0x08, 0xff, 0xd1, 0x48, 0x83, 0xc4, 0x08, 0xc3};
/* push %rbp; mov %rsp,%rbp; call *%rcx; pop %rbp; ret */
static const unsigned char linked[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, 0x5d, 0xc3};
/* push %rbp; mov %rsp,%rbp; push %rsi; push %rsi; call *%rdi; leave; ret */
static const unsigned char other[] = {0x55, 0x48, 0x89, 0xe5, 0x56, 0x56, 0xff, 0xd7, 0xc9, 0xc3};

APART void api(void) { BURN(0.2); }
APART void *return_address(void) { return __builtin_return_address(0); }
APART void *finished(void) {
    void *volatile stale = return_address();
    return stale;
}

APART void evaluate(long depth) {
    /* Its varying size makes this frame hang on the frame pointer, which each stub must hand back. */
    volatile char locals[16 * depth + 1];
    if (depth < 2)
        stubs[depth](depth + 1, 0, 0, evaluate);
    else
        BURN(0.3);
    locals[0] = 0;
}

int main(void) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    stubs[0] = memcpy(code, bare, sizeof bare);
    stubs[1] = memcpy(code + 16, linked, sizeof linked);
    evaluate(0);
    ((void (*)(void(void), void *))memcpy(code + 32, other, sizeof other))(api, finished());
    return 0;
}
