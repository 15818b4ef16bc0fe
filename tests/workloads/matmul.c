/* A matrix multiply with planted faults, each measured in CPU time:
 *   - `prepare` is serial, for 0.3 s;
 *   - `scalar_kernel` runs 0.2 s in each thread, and on rank 1 for 0.6 s;
 *   - `vector_kernel` runs 0.1 s in each thread but the first, which has 0.3 s.
 * With the argument `even`, each thread runs `vector_kernel` for 5 ms and nothing else. */
#include <omp.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "burn.h"

#define N 64
#define APART __attribute__((noinline))

typedef double Matrix[N][N] __attribute__((aligned(64)));
typedef double Vector __attribute__((vector_size(32), may_alias));

Matrix a, b;

APART void prepare(void) { BURN(0.3); }

APART void scalar_kernel(Matrix c) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            double sum = 0;
            for (int k = 0; k < N; k++) sum += a[i][k] * b[k][j];
            c[i][j] = sum;
        }
}

APART void vector_kernel(Matrix c) {
    for (int i = 0; i < N; i++)
        for (int k = 0; k < N; k++)
            for (int j = 0; j < N; j += 4) *(Vector *)&c[i][j] += a[i][k] * *(Vector *)&b[k][j];
}

APART void repeat(void (*kernel)(Matrix), double seconds) {
    Matrix c = {{0}};
    for (double until = cpu_seconds() + seconds; cpu_seconds() < until;)
        for (int round = 0; round < 4; round++) kernel(c);
}

APART void multiply_evenly(void (*kernel)(Matrix), double seconds) {
#pragma omp parallel
    repeat(kernel, seconds);
}

APART void multiply_unevenly(void) {
#pragma omp parallel
    repeat(vector_kernel, omp_get_thread_num() == 0 ? 0.3 : 0.1);
}

int main(int count, char **arguments) {
    int rank = 0;
    if (count > 1 && arguments[1][0] == 'e') return multiply_evenly(vector_kernel, 0.005), 0;
#ifdef WITH_MPI
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
    prepare();
    multiply_evenly(scalar_kernel, rank == 1 ? 0.6 : 0.2);
    multiply_unevenly();
#ifdef WITH_MPI
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
#endif
}
