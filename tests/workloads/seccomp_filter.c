/* seccomp_filter SECONDS: spends its time in a long BPF program, which runs at each system call. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "burn.h"

#define LENGTH 4000

int main(int argc, char **argv) {
    static struct sock_filter code[LENGTH];
    /* A filter that reads an argument cannot have its verdict cached. */
    code[0] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args));
    for (int at = 1; at < LENGTH - 1; at++) code[at] = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, 33);
    code[LENGTH - 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog program = {LENGTH, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) return 1;
    while (cpu_seconds() < atof(argv[1])) getppid();
    return 0;
}
