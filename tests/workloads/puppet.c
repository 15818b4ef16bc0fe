/* Does what its arguments say, in order:
 *   first S, second S   burn S seconds of CPU time in a function of that name
 *   until FILE          burn in `waiting`, until FILE exists
 *   await FILE          sleep until FILE exists
 *   note TEXT           append TEXT to the file `log`
 *   print TEXT          write TEXT to stdout
 *   threads N S         burn S seconds in `worker`, in each of N threads, one after the other
 *   crowd N             start N threads that burn in `worker` for ever
 *   catch               note each INT, TERM, HUP, USR1 and USR2 instead of dying
 *   child S             burn S seconds in `in_child`, in a child that does not exec
 *   exit N, trap, crash end with that code, with SIGILL, with SIGSEGV
 * It gives up after two minutes, so that a failed test leaves nothing behind. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

#define APART __attribute__((noipa))

APART void first(double seconds) { BURN(seconds); }
APART void second(double seconds) { BURN(seconds); }
APART void in_child(double seconds) { BURN(seconds); }
APART void waiting(const char *file) {
    while (access(file, F_OK) != 0) BURN(0.002);
}
APART void *worker(void *seconds) {
    BURN(*(double *)seconds);
    return NULL;
}

static void note(const char *text) {
    int log = open("log", O_WRONLY | O_CREAT | O_APPEND, 0644);
    dprintf(log, "%s\n", text);
    close(log);
}

static void note_signal(int signal) { note(sigabbrev_np(signal)); }

int main(int argc, char **argv) {
    static double forever = 120;
    pthread_t thread;
    alarm(120);
    for (int i = 1; i < argc; i++) {
        const char *verb = argv[i];
        if (!strcmp(verb, "first")) first(atof(argv[++i]));
        if (!strcmp(verb, "second")) second(atof(argv[++i]));
        if (!strcmp(verb, "until")) waiting(argv[++i]);
        if (!strcmp(verb, "await"))
            for (i++; access(argv[i], F_OK) != 0;) usleep(50000);
        if (!strcmp(verb, "note")) note(argv[++i]);
        if (!strcmp(verb, "print")) dprintf(1, "%s\n", argv[++i]);
        if (!strcmp(verb, "threads")) {
            int count = atoi(argv[++i]);
            double seconds = atof(argv[++i]);
            while (count--) pthread_create(&thread, NULL, worker, &seconds), pthread_join(thread, NULL);
        }
        if (!strcmp(verb, "crowd"))
            for (int count = atoi(argv[++i]); count--;) pthread_create(&thread, NULL, worker, &forever);
        if (!strcmp(verb, "catch")) {
            int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
            for (int n = 0; n < 5; n++) signal(signals[n], note_signal);
        }
        if (!strcmp(verb, "child")) {
            double seconds = atof(argv[++i]);
            if (fork() == 0) in_child(seconds), _exit(0);
            wait(NULL);
        }
        if (!strcmp(verb, "exit")) return atoi(argv[++i]);
        if (!strcmp(verb, "trap")) raise(SIGILL);
        if (!strcmp(verb, "crash")) *(volatile int *)NULL = 0;
    }
    return 0;
}
