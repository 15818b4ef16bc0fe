/* Spins in the PLT stub of TARGET until a timer ends it with SIGPROF. A stub that only passes calls
 * on may get no sample at all, so this one is made to jump to itself. */
#define _GNU_SOURCE
#include <link.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#define TEXT(name) #name
#define NAME(name) TEXT(name)

#if defined(__x86_64__)
__asm__(".text; jump: jmp " NAME(TARGET) "@PLT");
#define DESTINATION(at) ((at) + 5 + *(const int32_t *)((at) + 1))
#elif defined(__aarch64__)
__asm__(".text; .balign 4; jump: b " NAME(TARGET));
#define DESTINATION(at) ((at) + (*(const int32_t *)(at) << 6 >> 4))
#else
__asm__(".text; .balign 4; .arm; jump: b " NAME(TARGET));
#define DESTINATION(at) ((at) + 8 + (*(const int32_t *)(at) << 8 >> 6))
#endif
extern const char jump[] __attribute__((visibility("hidden")));

static int first_module(struct dl_phdr_info *module, size_t size, void *copy) {
    *(struct dl_phdr_info *)copy = *module;
    return size != 0;
}

int main(void) {
    const char *stub = DESTINATION(jump);
    struct dl_phdr_info program;
    dl_iterate_phdr(first_module, &program);
    uintptr_t page = getpagesize(), starts[8], ends[8], count = 0;
    for (int index = 0; index < program.dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &program.dlpi_phdr[index];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
        uintptr_t start = starts[count] = program.dlpi_addr + segment->p_vaddr;
        ends[count] = start + segment->p_filesz;
        mprotect((void *)(start & -page), ends[count++] - (start & -page), PROT_READ | PROT_WRITE);
    }
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = 60000}, NULL);
    /* The stub's slot is among these, and nothing else is needed any more. */
    while (count--)
        for (uintptr_t at = starts[count] & -sizeof stub; at < ends[count]; at += sizeof stub)
            *(const char *volatile *)at = stub;
    ((void (*)(void))stub)();
    return 1;
}
