/* undisturbed SECONDS: makes, for that CPU time each, the system calls that a stop disturbs, and
 * fails if any behaves as it would not without a profiler. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#include "burn.h"

#define EXPECT(condition) \
    if (!(condition)) err(1, "not so: %s", #condition)
#define FOR_A_WHILE for (double until = cpu_seconds() + seconds; cpu_seconds() < until;)

enum { SIZE = 1 << 21 };
static char sent[SIZE], received[SIZE];
static double seconds;
static int ends[2], flags;

/* Each wait is as short as it can be, so that the thread is often running and about to wait. */
static void waits(void) {
    int epoll = epoll_create1(0);
    struct epoll_event event;
    struct timespec brief = {0, 1000};
    struct timeval briefly = {0, 1};
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &briefly, sizeof briefly);
    for (int round = 0; round < 1000 * seconds; round++) {
        for (int again = 0; again < 20; again++) EXPECT(sigtimedwait(&signals, NULL, &brief) == -1 && errno == EAGAIN);
        EXPECT(epoll_wait(epoll, &event, 1, 1) == 0);
        EXPECT(recv(ends[0], received, 1, 0) == -1 && errno == EAGAIN);
    }
}

static volatile sig_atomic_t alarms;
static void count_alarm(int signal) { alarms++; }

/* A real interruption must stay one. */
static void interrupted_waits(void) {
    int epoll = epoll_create1(0);
    struct epoll_event event;
    sigset_t none, alarm;
    sigemptyset(&none);
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarm, NULL);
    signal(SIGALRM, count_alarm);
    for (int round = 1; round < 5000 * seconds; round++) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 30}}, NULL);
        EXPECT(epoll_pwait(epoll, &event, 1, 30000, &none) == -1 && errno == EINTR && alarms == round);
    }
}

static void *receive(void *unused) {
    for (ssize_t count, at = 0;; at = (at + count) % SIZE) {
        count = flags ? recv(ends[0], received, SIZE, flags) : read(ends[0], received, SIZE - at);
        if (count == 0) return unused;
        EXPECT(count > 0 && (!flags || count == SIZE) && !memcmp(received, sent + at, count));
    }
}

static void transfers(int over_socket) {
    pthread_t receiver;
    struct iovec parts[] = {{sent, 1000}, {sent + 1000, 0}, {sent + 1000, SIZE / 2}, {sent + 1000 + SIZE / 2, SIZE / 2 - 1000}};
    EXPECT((over_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) == 0);
    flags = over_socket ? MSG_WAITALL : 0;
    pthread_create(&receiver, NULL, receive, NULL);
    FOR_A_WHILE {
        EXPECT(write(ends[1], sent, SIZE) == SIZE);
        EXPECT(writev(ends[1], parts, 4) == SIZE);
        if (!over_socket) continue;
        EXPECT(send(ends[1], sent, SIZE, 0) == SIZE);
        EXPECT(sendmsg(ends[1], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 4}, 0) == SIZE);
    }
    close(ends[1]);
    pthread_join(receiver, NULL);
}

int main(int argc, char **argv) {
    int zeros = open("/dev/zero", O_RDONLY);
    seconds = atof(argv[1]);
    FOR_A_WHILE {
        EXPECT(read(zeros, sent, SIZE) == SIZE);
        EXPECT(getrandom(sent, SIZE, 0) == SIZE);
    }
    transfers(0);
    transfers(1);
    waits();
    interrupted_waits();
    return 0;
}
