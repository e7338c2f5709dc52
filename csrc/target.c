/* The kernels of one instruction set and kind. setup.py builds this file several times: RT_TARGET
 * names the result, RT_DOUBLE chooses the type, and RT_ROW_BYTES asks for the integrators. */
#ifdef RT_ROW_BYTES
#include "drivers/integrate.h"
#else
#include "drivers/evaluate.h"
#include "drivers/sample.h"
#if RT_DOUBLE
#include "drivers/clone.h"
#include "drivers/split.h"
#endif
#endif

const rt_target RT_TARGET = {
    .real_bytes = sizeof(real),
    .lanes = LANES,
    .panel_rows = PANEL_ROWS,
    .group = GROUP,
#ifdef RT_ROW_BYTES
    .integrate = integrate,
#else
    .evaluate = evaluate,
    .sample = sample,
#if RT_DOUBLE
    .clone = clone,
    .split = split,
#endif
    .philox = philox_once,
    .normal_pair = normal_pair_once,
#endif
};
