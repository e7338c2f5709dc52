#include "rtsim.h"

void rt_chain_rule(const double *jacobians, int64_t steps, int64_t states, int64_t columns,
                   double *sensitivities)
{
    for (int64_t step = 0; step < steps; step++, sensitivities += states * columns) {
        for (int64_t i = 0; i < states; i++) {
            double *restrict to = sensitivities + (states + i) * columns;
            for (int64_t j = 0; j < states; j++) {
                const double *restrict from = sensitivities + j * columns, slope = *jacobians++;
                int64_t k = 0;
                /* In fours, which compilers vectorise without being asked. */
                for (; k + 4 <= columns; k += 4)
                    for (int part = 0; part < 4; part++)
                        to[k + part] += slope * from[k + part];
                for (; k < columns; k++)
                    to[k] += slope * from[k];
            }
        }
    }
}
