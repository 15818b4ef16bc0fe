/* stopwatch FILE COMMAND...: writes the command's wall time, CPU time, peak MB and moment of exit to FILE. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    double start = seconds(CLOCK_MONOTONIC);
    if (argc < 3 || fork() == 0) execvp(argv[2], argv + 2), _exit(127);
    int status;
    struct rusage used;
    wait3(&status, 0, &used);
    double cpu = used.ru_utime.tv_sec + used.ru_stime.tv_sec + (used.ru_utime.tv_usec + used.ru_stime.tv_usec) * 1e-6;
    double end = seconds(CLOCK_MONOTONIC);
    fprintf(fopen(argv[1], "w"), "%f %f %f %f\n", end - start, cpu + seconds(CLOCK_PROCESS_CPUTIME_ID),
            used.ru_maxrss / 1024.0, end);
    return status != 0;
}
