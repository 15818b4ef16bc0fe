// Overloads, a template, a lambda, a function that is both inlined and not, and one in pieces.
#include "burn.h"

#define INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))

namespace geo {
struct Grid {
    NOINLINE void step(int) { BURN(0.04); }
    NOINLINE void step(double) { BURN(0.04); }
};

template <typename T> INLINE void relax(T) { BURN(0.04); }

namespace {
INLINE void local(int) { BURN(0.04); }
}  // namespace
}  // namespace geo

__attribute__((cold, noipa)) void rare() {}

static NOINLINE void pieces(int rarely, double seconds) {
    if (rarely) {
        rare();
        BURN(seconds);
        return;
    }
    BURN(seconds / 2);
}

int main(int argc, char **) {
    geo::Grid grid;
    grid.step(argc);
    grid.step(argc * 1.0);
    geo::relax(1.0f);
    geo::local(1);
    void (*volatile pointer)(int) = geo::local;
    pointer(2);
    [] () __attribute__((always_inline)) { BURN(0.04); }();
    pieces(argc, 0.04);
    pieces(argc - 1, 0.04);
    return 0;
}
