/* main calls work through a function that only its .debug_frame can unwind: the size of its frame
 * is in a register. */
#include <stdlib.h>

#include "burn.h"

static double seconds;

__attribute__((noipa)) void work(void) { BURN(seconds); }

void opaque(void);
__asm__(".text\n.cfi_sections .debug_frame\n.type opaque, %function\n"
#ifdef __arm__
        ".thumb_func\nopaque:\n.cfi_startproc\n"
        "push {r4, lr}\n.cfi_def_cfa_offset 8\n.cfi_offset lr, -4\n.cfi_offset r4, -8\n"
        "mov r4, #64\nsub sp, sp, r4\n.cfi_def_cfa_offset 72\nbl work\nadd sp, r4\n.cfi_def_cfa_offset 8\npop {r4, pc}\n"
#else
        "opaque:\n.cfi_startproc\n"
        "mov $72, %eax\nsub %rax, %rsp\n.cfi_def_cfa_offset 80\ncall work\n"
        "mov $72, %eax\nadd %rax, %rsp\n.cfi_def_cfa_offset 8\nret\n"
#endif
        ".cfi_endproc\n.size opaque, . - opaque\n");

int main(int argc, char **argv) {
    seconds = atof(argv[1]);
    opaque();
    return 0;
}
