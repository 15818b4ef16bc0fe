/* shares [SECONDS]: calls the three functions of shares_lib.c. */
#include <stdlib.h>

void sixty(double seconds), thirty(double seconds), ten(double seconds);

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 1;
    sixty(seconds);
    thirty(seconds);
    ten(seconds);
    return 0;
}
