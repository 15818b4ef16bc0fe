/* shrinks LIBRARY: runs in shares_lib.c, empties that library's file, and goes on without it.
 * It must be linked with -z now, since a lazy call would look for its symbol in the emptied file. */
#include <unistd.h>

#include "burn.h"

void sixty(double seconds);
void thirty(double seconds);

__attribute__((noipa)) void afterwards(void) { BURN(0.1); }

int main(int argc, char **argv) {
    sixty(2);
    thirty(0.02);
    if (truncate(argv[1], 0)) return 1;
    afterwards();
    _exit(7);
}
