/* mappings MODE...: changes what is mapped where. Builds differ only in the name of LEAF.
 * Each step burns 80 ms unless it says otherwise. With -DPLUGIN it is a library. */
#define _GNU_SOURCE
#include "burn.h"

#ifndef PLACE
#define PLACE ".text"
#endif
#define FUNCTION __attribute__((noinline, noipa))
#define NO_TAIL_CALL __asm__ volatile("")

FUNCTION __attribute__((section(PLACE))) void LEAF(double seconds) { BURN(seconds); }

#ifdef PLUGIN
void (*const plugin)(double) = LEAF;
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define STEP 0.08
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static void reap(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

FUNCTION void in_child(void) { LEAF(STEP); NO_TAIL_CALL; }

#ifndef STATIC
typedef void (*Plugin)(double);

static Plugin load(const char *path, void **library) {
    CHECK(*library = dlopen(path, RTLD_NOW));
    return *(Plugin *)dlsym(*library, "plugin");
}

FUNCTION void call_first(Plugin plugin, double seconds) { plugin(seconds); NO_TAIL_CALL; }
FUNCTION void call_second(Plugin plugin, double seconds) { plugin(seconds); NO_TAIL_CALL; }

/* Each CPU has a ring of its own, so the next record goes into another. */
static void hop(const cpu_set_t *allowed) {
    int cpu = sched_getcpu();
    do cpu = (cpu + 1) % CPU_SETSIZE; while (!CPU_ISSET(cpu, allowed));
    cpu_set_t next;
    CPU_ZERO(&next);
    CPU_SET(cpu, &next);
    CHECK(sched_setaffinity(0, sizeof next, &next) == 0);
}

static void alternate(char **paths, int rounds) {
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    Plugin before = NULL;
    for (int turn = 0; turn < 2 * rounds; turn++) {
        void *library;
        Plugin plugin = load(paths[turn % 2], &library);
        CHECK(!before || plugin == before);
        before = plugin;
        hop(&allowed);
        (turn % 2 ? call_second : call_first)(plugin, 0.01);
        dlclose(library);
        if (turn % 3) hop(&allowed);
    }
}

static pthread_t main_thread;

FUNCTION void *survivor(void *path) {
    void *library;
    pthread_join(main_thread, NULL);
    LEAF(STEP);
    call_first(load(path, &library), STEP);
    exit(0);
}

/* Replaces a library while the profiler, our parent, is stopped and its ring is full. */
static void swap_unseen(char **paths) {
    void *library;
    Plugin first = load(paths[0], &library);
    call_first(first, STEP);
    int file = open("/proc/self/exe", O_RDONLY);
    CHECK(kill(getppid(), SIGSTOP) == 0);
    for (int record = 0; record < 40000; record++) munmap(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE, file, 0), 1);
    dlclose(library);
    Plugin second = load(paths[1], &library);
    call_second(second, STEP);
    CHECK(kill(getppid(), SIGCONT) == 0 && first == second);
    /* The kernel reports a loss only with the next record that fits. */
    for (int round = 0; round < 10; round++) {
        usleep(50000);
        munmap(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE, file, 0), 1);
        call_second(second, STEP / 2);
    }
}
#endif

/* Forks a child with this very pid, or with any for 0. */
static pid_t fork_as(pid_t pid) {
    uint64_t arguments[11] = {[4] = SIGCHLD, [8] = (uintptr_t)&pid, [9] = 1};
    pid_t child = pid ? syscall(435 /* clone3 */, arguments, sizeof arguments) : fork();
    CHECK(child >= 0);
    return child;
}

/* Runs two programs in turn. */
static void spawn(char **paths, int count, char *mode, int reuse_pid) {
    pid_t child = 0;
    for (int turn = 0; turn < count; turn++) {
        child = fork_as(reuse_pid ? child : 0);
        if (child == 0) CHECK(execl(paths[turn % 2], paths[turn % 2], mode, NULL) == 0);
        reap(child);
    }
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "plain";
#define MODE(name) if (strcmp(mode, name) == 0)
    MODE("plain") LEAF(STEP);
    MODE("brief") LEAF(0.005);
    MODE("fork") {
        pid_t child = fork_as(0);
        if (child == 0) return in_child(), 0;
        reap(child);
    }
    MODE("exec") {
        LEAF(STEP);
        CHECK(execl(argv[2], argv[2], NULL) == 0);
    }
    MODE("many") spawn(argv + 2, atoi(argv[4]), "brief", 0);
    MODE("same-pid") spawn(argv + 2, 4, "plain", 1);
    MODE("delete") {
        CHECK(unlink(argv[0]) == 0);
        LEAF(2 * STEP);
    }
    MODE("replace") {
        CHECK(rename(argv[2], argv[0]) == 0);
        in_child();
        in_child();
        CHECK(execl(argv[0], argv[0], NULL) == 0);
    }
#ifndef STATIC
    MODE("dlclose") alternate(argv + 2, 10);
    MODE("unseen") swap_unseen(argv + 2);
    MODE("main-exits") {
        pthread_t thread;
        main_thread = pthread_self();
        CHECK(pthread_create(&thread, NULL, survivor, argv[2]) == 0);
        pthread_exit(NULL);
    }
#endif
    return 0;
}
#endif
