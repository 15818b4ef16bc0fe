/* Spins for a second, and writes by how many percent gaps of 1 µs to 1 ms slowed it. */
#include <stdio.h>
#include <time.h>

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

int main(void) {
    long start = now_ns(), last = start, taken = 0;
    for (long now; (now = now_ns()) < start + 1000000000L; last = now)
        if (now - last > 1000 && now - last < 1000000) taken += now - last;
    fprintf(fopen("interrupted.out", "w"), "%f\n", 100.0 * taken / (last - start - taken));
    return 0;
}
