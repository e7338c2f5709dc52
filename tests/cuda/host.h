/* Goes before a CUDA text, so that a C++ compiler builds it for the host. The lanes of a warp are
 * coroutines, and each runs until it must wait for the others. A missing barrier therefore shows. */
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define UNROLL_BY(count)
#define UNROLL

static struct {
    unsigned x;
} threadIdx, blockIdx, gridDim;

namespace host {
enum { LANES = 32, STACK = 1 << 19 };
static ucontext_t scheduler, lanes[LANES];
static char stacks[LANES][STACK];
static std::function<void()> body;
static int votes, outcome, finished;
static int place[LANES]; /* the line at which each lane waits, or 0 once it has ended */

static void run_lane()
{
    body();
    place[threadIdx.x] = 0, finished++;
}

static void wait_at(int line)
{
    place[threadIdx.x] = line;
    swapcontext(lanes + threadIdx.x, &scheduler);
}

/* Returns whether the lanes always came to the same barrier. */
static bool run_warp()
{
    for (int lane = 0; lane < LANES; lane++) {
        getcontext(lanes + lane);
        lanes[lane].uc_stack = {stacks[lane], 0, STACK}, lanes[lane].uc_link = &scheduler;
        makecontext(lanes + lane, run_lane, 0);
    }
    for (finished = 0; !finished; outcome = votes, votes = 0) {
        for (threadIdx.x = 0; threadIdx.x < LANES; threadIdx.x++)
            swapcontext(&scheduler, lanes + threadIdx.x);
        for (int lane = 1; lane < LANES; lane++)
            if (place[lane] != place[0])
                return false;
    }
    return true;
}

/* `sizes` are those of the packed arguments, which may end in a word of padding. */
template <class... Arguments>
static int launch(void (*kernel)(Arguments...), unsigned warps, void **given, const long *sizes)
{
    bool fits = true;
    [&]<size_t... i>(std::index_sequence<i...>) {
        fits = ((sizes[i] - sizeof(Arguments) <= 8) && ...);
        body = [=] { kernel(*(Arguments *)given[i]...); };
    }(std::index_sequence_for<Arguments...>{});
    for (gridDim.x = warps, blockIdx.x = 0; fits && blockIdx.x < warps; blockIdx.x++)
        if (!run_warp())
            return 2;
    return !fits;
}
} // namespace host

#define __syncwarp() host::wait_at(__LINE__)
#define __any_sync(lanes, holds) (host::votes |= (holds), __syncwarp(), host::outcome)
#define atomicAdd(counter, more) (*(counter) += (more))
#define EXPORT(kernel)                                                              \
    extern "C" int launch_##kernel(unsigned warps, void **given, const long *sizes) \
    {                                                                               \
        return host::launch(kernel, warps, given, sizes);                           \
    }
