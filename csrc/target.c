/* Every kernel, for one instruction set and type. setup.py builds this file several times,
 * with RT_TARGET naming the result and RT_DOUBLE choosing the type. */
#include "drivers/evaluate.h"
#include "drivers/sample.h"
#if RT_DOUBLE
#include "drivers/integrate.h"
#endif

const rt_target RT_TARGET = {
    .lanes = LANES,
    .panel_rows = PANEL_ROWS,
    .evaluate = evaluate,
    .sample = sample,
#if RT_DOUBLE
    .integrate = integrate,
#endif
    .philox = philox_once,
    .normal_pair = normal_pair_once,
};
