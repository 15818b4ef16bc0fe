/* privileged SECONDS: burns that CPU time, and fails unless it runs as root. */
#include <stdlib.h>
#include <unistd.h>

#include "burn.h"

int main(int argc, char **argv) {
    if (atof(argv[1]) > 0) BURN(atof(argv[1]));
    return geteuid() != 0;
}
