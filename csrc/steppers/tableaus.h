/* Coefficients of the Runge-Kutta pairs. */
#pragma once

#define MOST_STAGES 17
#define MOST_DENSE_TERMS 4
#define ERROR_FLOORS 2

/* Row `result` of `a` gives the new state, so that stage is the slope at the end of the step.
 * Later stages serve the dense output only. */
typedef struct {
    int result, stages, dense_terms;
    int brief;       /* stages 1 to `brief` fall out of use, and lend their rows to the last ones */
    int error_order; /* the error estimate falls as this power of the step */
    /* Not 0 if the interpolant is less accurate than the error estimate, and needs its own. */
    double dense_error;
    double error[MOST_STAGES];
    double floors[ERROR_FLOORS][MOST_STAGES]; /* estimates that are one and two orders lower */
    double a[MOST_STAGES][MOST_STAGES];
    double dense[MOST_DENSE_TERMS][MOST_STAGES];
} tableau;

/* From Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations I". */
static const tableau DOPRI5 = {
    .result = 6, .stages = 7, .dense_terms = 1, .error_order = 5,
    .error = {71. / 57600, 0, -71. / 16695, 71. / 1920, -17253. / 339200, 22. / 525, -1. / 40},
    /* A fiftieth of the rule that gives 0 up to order 3, and 1 for the next quadrature. */
    .floors = {{-1. / 50, 0, 83. / 1855, -3. / 80, -729. / 21200, 33. / 700}},
    .a = {
        {0},
        {1. / 5},
        {3. / 40, 9. / 40},
        {44. / 45, -56. / 15, 32. / 9},
        {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
        {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
        {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84},
    },
    .dense = {
        {-12715105075. / 11282082432, 0, 87487479700. / 32700410799, -10690763975. / 1880347072,
         701980252875. / 199316789632, -1453857185. / 822651844, 69997945. / 29380423},
    },
};

#include "verner.h"
