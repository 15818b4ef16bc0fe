/* jit SECONDS [MODE]: spends its time in generated code, which it names in /tmp/perf-PID.map.
 *
 * The mode "rewrite" writes the map anew halfway, with another name. "remove" deletes it at the
 * end. "none" writes no map. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "burn.h"

/* push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
static const unsigned char countdown[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
static void *const address = (void *)0x7e0000000;
static char path[64];

static void write_map(const char *name) {
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx %s\n", (unsigned long)address, sizeof countdown, name);
    fclose(map);
}

__attribute__((noinline)) void run_generated(double seconds) {
    for (double until = cpu_seconds() + seconds; cpu_seconds() < until;) ((void (*)(long))address)(1000000);
}

int main(int argc, char **argv) {
    const char *mode = argc > 2 ? argv[2] : "";
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    mmap(address, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(address, countdown, sizeof countdown);
    if (strcmp(mode, "none")) write_map("generated countdown (tier 1)");
    run_generated(atof(argv[1]) / 2);
    if (!strcmp(mode, "rewrite")) write_map("generated countdown (tier 2)");
    run_generated(atof(argv[1]) / 2);
    if (!strcmp(mode, "remove")) unlink(path);
    return 0;
}
