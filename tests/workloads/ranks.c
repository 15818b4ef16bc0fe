/* An MPI program whose rank N burns (N + 1) * SECONDS in `work`.
 *
 * usage: ranks SECONDS [FILE [CODE]]
 * With FILE, each rank then writes its pid to `pid.N` and goes on, at an easy pace, until FILE exists.
 * The last rank exits with CODE. Each prints how many SIGUSR1 and SIGALRM it got, and makes `got.N` at the first. */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "burn.h"

static volatile sig_atomic_t signals;
static char got[32];

static void count(int signal) {
    signals += signal != 0;
    close(creat(got, 0644));
}

__attribute__((noinline)) void work(double seconds) { BURN(seconds); }

__attribute__((noinline)) void linger(const char *file) {
    while (access(file, F_OK) != 0) {
        BURN(0.003);
        usleep(30000);
    }
}

int main(int argc, char **argv) {
    int rank, size, sum, one = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    snprintf(got, sizeof got, "got.%d", rank);
    signal(SIGUSR1, count);
    signal(SIGALRM, count);
    work((rank + 1) * atof(argv[1]));
    if (argc > 2) {
        char name[32];
        snprintf(name, sizeof name, "pid.%d", rank);
        FILE *file = fopen(name, "w");
        fprintf(file, "%d\n", getpid());
        fclose(file);
        linger(argv[2]);
    }
    printf("rank %d of %d is done, after %d signals\n", rank, sum, signals);
    fflush(stdout);
    MPI_Finalize();
    return argc > 3 && rank == size - 1 ? atoi(argv[3]) : 0;
}
