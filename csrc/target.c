/* The kernels of one instruction set and kind. setup.py builds this file several times: RT_TARGET
 * names the result, RT_DOUBLE chooses the type, and RT_ROW_BYTES asks for narrow tiles. */
#ifdef RT_ROW_BYTES
#include "drivers/forward.h"
#include "drivers/reverse.h"
#if RT_DOUBLE
#include "drivers/integrate.h"
#endif
#else
#include "drivers/evaluate.h"
#include "drivers/sample.h"
#if RT_DOUBLE
#include "drivers/clone.h"
#include "drivers/filter.h"
#include "drivers/split.h"
#endif
#endif

const rt_target RT_TARGET = {
    .real_bytes = sizeof(real),
    .lanes = LANES,
    .width = WIDTH,
    .panel_rows = PANEL_ROWS,
    .group = GROUP,
#ifdef RT_ROW_BYTES
    .forward = run_forward,
    .backward = run_backward,
#if RT_DOUBLE
    .integrate = integrate,
#endif
#else
    .evaluate = evaluate,
    .sample = sample,
#if RT_DOUBLE
    .clone = clone,
    .split = split,
    .filter = filter,
#endif
    .philox = philox_once,
    .normal_pair = normal_pair_once,
#endif
};
