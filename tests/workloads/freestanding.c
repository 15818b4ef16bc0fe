/* A 32-bit x86 program that needs no C library. */
#define FRAME __attribute__((noipa))

FRAME void inner(void) {
    for (int step = 0; step < 100000; step++) __asm__ volatile("");
}

static long cpu_milliseconds(void) {
    struct { long seconds, nanoseconds; } now;
    long result;
    /* clock_gettime(CLOCK_THREAD_CPUTIME_ID) */
    __asm__ volatile("int $0x80" : "=a"(result) : "0"(265), "b"(3), "c"(&now) : "memory");
    return now.seconds * 1000 + now.nanoseconds / 1000000;
}

FRAME void outer(void) {
    while (cpu_milliseconds() < 200)
        for (int round = 0; round < 10; round++) inner();
}

__asm__(".globl _start\n.type _start, @function\n_start:\ncall outer\nmov $1, %eax\nxor %ebx, %ebx\nint $0x80\n"
        ".size _start, . - _start\n");
