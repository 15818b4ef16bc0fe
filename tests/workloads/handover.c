/* A second thread burns, and then becomes the whole process by an exec that burns as long again. */
#include <pthread.h>
#include <unistd.h>

#include "burn.h"

__attribute__((noipa)) void *before(void *program) {
    BURN(0.3);
    execl(program, program, "again", NULL);
    return NULL;
}

__attribute__((noipa)) void after(void) { BURN(0.3); }

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc > 1) return after(), 0;
    pthread_create(&thread, NULL, before, argv[0]);
    pause();
}
