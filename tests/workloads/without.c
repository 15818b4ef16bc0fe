/* without perf|seize|ptrace COMMAND...: runs the command as a container would that denies perf
 * events; with `seize` also as a kernel before 2.6.34, and with `ptrace` also without that. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define FAIL_IF(is_so, error) RETURN((is_so) ? SECCOMP_RET_ERRNO | (error) : SECCOMP_RET_ALLOW)

int main(int argc, char **argv) {
    int no_ptrace = !strcmp(argv[1], "ptrace"), no_seize = !strcmp(argv[1], "seize");
    struct sock_filter filter[] = {
        LOAD(nr),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_perf_event_open, 0, 1),
        FAIL_IF(1, EPERM),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ptrace, 1, 0),
        RETURN(SECCOMP_RET_ALLOW),
        LOAD(args[0]),
        BPF_JUMP(BPF_JMP | BPF_JGE, PTRACE_GETREGSET, 0, 1),
        FAIL_IF(no_seize || no_ptrace, EIO),
        FAIL_IF(no_ptrace, EPERM),
    };
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof filter / sizeof *filter, filter});
    execvp(argv[2], argv + 2);
    return 127;
}
