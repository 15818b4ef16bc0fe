/* threads N [ROUNDS]: N threads share so many rounds of sorting. */
#include <pthread.h>
#include <stdlib.h>

enum { ITEMS = 2000 };
static int count, rounds;

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static void *work(void *first) {
    unsigned seed = (unsigned long)first;
    int *items = malloc(ITEMS * sizeof *items);
    for (int round = 0; round < rounds / count; round++) {
        for (int item = 0; item < ITEMS; item++) items[item] = rand_r(&seed) % 100000;
        qsort(items, ITEMS, sizeof *items, compare);
    }
    return items;
}

int main(int argc, char **argv) {
    count = argc > 1 ? atoi(argv[1]) : 1;
    rounds = argc > 2 ? atoi(argv[2]) : 20000;
    pthread_t *threads = malloc(count * sizeof *threads);
    for (long index = 0; index < count; index++) pthread_create(&threads[index], NULL, work, (void *)index);
    for (int index = 0; index < count; index++) pthread_join(threads[index], NULL);
    return 0;
}
