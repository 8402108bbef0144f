/* Balances the pole with a linear-quadratic regulator, from the step's Jacobians at rest. */
#include <stdio.h>
#include <string.h>

#include "regulator.h"
#include "step.h"

int main(void) {
    const double dt = 0.02, upright[4] = {0, 0, 0, 0}, no_force = 0;
    double A[4 * 4], B[4], gain[4];
    if (step_jacobian(upright, &no_force, dt, NULL, A, B) || regulator(A, B, gain)) {
        fputs("There is no gain\n", stderr);
        return 1;
    }
    printf("gain %.6f %.6f %.6f %.6f\n", gain[0], gain[1], gain[2], gain[3]);

    double state[4] = {0, 0.5, 0, 0}, next[4];
    for (int tick = 0; tick <= 750; tick++) {
        double force = 0;
        for (int at = 0; at < 4; at++) force -= gain[at] * state[at];
        if (tick % 125 == 0) printf("%4.1f s: cart %+.4f m, pole %+.4f rad\n", tick * dt, state[0], state[1]);
        if (step(state, &force, dt, next)) return 1;
        memcpy(state, next, sizeof state);
    }
    return 0;
}
