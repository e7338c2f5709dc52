/* What each driver does around its loop: memory, floating-point mode and polling. */
#pragma once

#include <stdlib.h>

#include "../ops/tape.h"

#define CACHE_LINE 64
#define WORK_BETWEEN_POLLS 4000000 /* row operations */

typedef struct {
    const rt_watch *watch;
    void *memory;
    uint64_t callers_mode;
    int64_t work;
} call;

/* Returns zeroed rows, or NULL, in which case the call has not begun. */
static row *begin_call(call *c, const rt_watch *watch, int64_t rows)
{
    *c = (call){watch, calloc((size_t)rows * sizeof(row) + CACHE_LINE, 1), float_mode(), 0};
    if (!c->memory)
        return NULL;
    set_float_mode(KERNEL_FLOAT_MODE);
    return (row *)((char *)c->memory + CACHE_LINE - (uintptr_t)c->memory % CACHE_LINE);
}

static rt_outcome end_call(call *c, int cancelled)
{
    set_float_mode(c->callers_mode);
    free(c->memory);
    return cancelled ? RT_CANCELLED : RT_DONE;
}

INLINE int poll_is_due(call *c, int64_t work)
{
    c->work += work;
    return c->work >= WORK_BETWEEN_POLLS;
}

/* Whether the caller wants the driver to stop. */
static int poll_caller(call *c, double done)
{
    c->work = 0;
    set_float_mode(c->callers_mode);
    int cancelled = c->watch->poll(c->watch->context, done);
    set_float_mode(KERNEL_FLOAT_MODE);
    return cancelled;
}

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
