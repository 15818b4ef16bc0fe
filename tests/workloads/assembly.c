/* Hand-written x86_64 functions with odd, wrong or no unwind tables. main calls each in turn. */
#include "burn.h"

#define FUNCTION(name, body) \
    void name(void);         \
    __asm__(".text\n.type " #name ", @function\n" #name ":\n" body ".size " #name ", . - " #name "\n")
#define LOOP "mov $200000, %ecx\n1: dec %ecx\njnz 1b\n"

FUNCTION(undescribed_leaf, "push %rbx\npush %rbp\nsub $40, %rsp\n" LOOP "add $40, %rsp\npop %rbp\npop %rbx\nret\n");
FUNCTION(undescribed, "push %r12\nsub $16, %rsp\ncall undescribed_leaf\nadd $16, %rsp\npop %r12\nret\n");
FUNCTION(misdescribed, ".cfi_startproc\npush $1\npush $2\n" LOOP "add $16, %rsp\nret\n.cfi_endproc\n");
FUNCTION(frame_in_r11, ".cfi_startproc\nmov %rsp, %r11\n.cfi_def_cfa_register r11\nand $-256, %rsp\n" LOOP
                       "mov %r11, %rsp\n.cfi_def_cfa_register rsp\nret\n.cfi_endproc\n");
/* The escape is DW_CFA_def_cfa_expression: *(rsp + 0) + 8. */
FUNCTION(frame_in_memory, ".cfi_startproc\nmov %rsp, %rax\n.cfi_def_cfa_register rax\nand $-256, %rsp\npush %rax\n"
                          ".cfi_escape 0x0f, 5, 0x77, 0, 0x06, 0x23, 8\n" LOOP
                          "pop %rsp\n.cfi_def_cfa rsp, 8\nret\n.cfi_endproc\n");

int main(void) {
    void (*functions[])(void) = {undescribed, misdescribed, frame_in_r11, frame_in_memory};
    for (int index = 0; index < 4; index++)
        while (cpu_seconds() < 0.1 * (index + 1))
            for (int round = 0; round < 10; round++) functions[index]();
    return 0;
}
