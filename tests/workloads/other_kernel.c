/* other_kernel [version=V] [offline=CPU] [cpus=N] -- COMMAND...
 *
 * Runs a command under a stand-in for another kernel, which answers perf_event_open through seccomp:
 *   version  rejects the attributes that Linux V (as 20632 for 2.6.32) did not have
 *   offline  answers ENODEV for that CPU
 *   cpus     claims N CPUs; the events of those that do not exist never fire */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static int version = 999999, offline = -2, cpus, real_cpus, listener = -1;
static pthread_barrier_t listening;

static int first_version_with(const struct perf_event_attr *attr) {
    if (attr->read_format & PERF_FORMAT_LOST) return 60000;
    if (attr->inherit_thread) return 51300;
    if (attr->build_id) return 51200;
    if (attr->context_switch) return 40300;
    if (attr->use_clockid) return 40100;
    if (attr->mmap2 || attr->comm_exec) return 31600;
    if (attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY) return 31200;
    if (attr->sample_type >= PERF_SAMPLE_REGS_USER || attr->exclude_callchain_user) return 30700;
    if (attr->exclude_callchain_kernel) return 30700;
    return attr->sample_id_all ? 20638 : 20632;
}

static void answer_open(const struct seccomp_notif *call, struct seccomp_notif_resp *answer) {
    struct perf_event_attr attr = {0};
    struct iovec ours = {&attr, PERF_ATTR_SIZE_VER3}, theirs = {(void *)call->data.args[0], PERF_ATTR_SIZE_VER3};
    int cpu = call->data.args[2];
    process_vm_readv(call->pid, &ours, 1, &theirs, 1, 0);
    if (first_version_with(&attr) > version) {
        answer->error = -EINVAL;
    } else if (cpu == offline) {
        answer->error = -ENODEV;
    } else if (cpus && cpu >= real_cpus) {
        attr.disabled = 1, attr.enable_on_exec = 0;
        int event = syscall(SYS_perf_event_open, &attr, (int)call->data.args[1], 0, -1, 0);
        struct seccomp_notif_addfd gift = {.id = call->id, .srcfd = event};
        answer->val = ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift);
        answer->error = answer->val < 0 ? -errno : 0;
        close(event);
    } else {
        answer->flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    }
}

static void answer_affinity(const struct seccomp_notif *call, struct seccomp_notif_resp *answer) {
    unsigned char mask[128] = {0};
    struct iovec ours = {mask, sizeof mask}, theirs = {(void *)call->data.args[2], sizeof mask};
    for (int cpu = 0; cpu < cpus; cpu++) mask[cpu / 8] |= 1 << cpu % 8;
    if (cpus && call->data.args[1] >= sizeof mask)
        answer->val = process_vm_writev(call->pid, &ours, 1, &theirs, 1, 0);
    else
        answer->flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
}

/* Started before the filter, so that its own calls reach the real kernel. */
static void *serve(void *unused) {
    pthread_barrier_wait(&listening);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
        struct seccomp_notif_resp answer = {.id = call.id};
        (call.data.nr == SYS_perf_event_open ? answer_open : answer_affinity)(&call, &answer);
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
    return unused;
}

int main(int argc, char **argv) {
    (void)argc;
    for (argv++; strcmp(*argv, "--") != 0; argv++)
        sscanf(*argv, "version=%d", &version), sscanf(*argv, "offline=%d", &offline), sscanf(*argv, "cpus=%d", &cpus);
    real_cpus = sysconf(_SC_NPROCESSORS_ONLN);
    pthread_t server;
    pthread_barrier_init(&listening, NULL, 2);
    pthread_create(&server, NULL, serve, NULL);

    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_getaffinity, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    if (listener < 0) return perror("seccomp"), 1;
    pthread_barrier_wait(&listening);

    int status;
    if (fork() == 0) execvp(argv[1], argv + 1), _exit(127);
    wait(&status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
