// Enough of CUDA to run bp's kernels on a processor. A block's threads take turns, each on a stack of its own, and
// each runs until it ends or meets a barrier. So a missing barrier gives wrong results here too.
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <utility>

#define __device__
#define __global__
#define __shared__ static
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __ldg(pointer) (*(pointer))
using std::max;
using std::min;

struct Place {
    unsigned x, y;
} threadIdx, blockIdx, blockDim;

namespace turns {
constexpr int MOST_THREADS = 256;
jmp_buf scheduler, threads[MOST_THREADS];
char stacks[MOST_THREADS][1 << 16];
bool has_ended[MOST_THREADS];
std::function<void()> kernel;

__noinline__ void pause() {
    if (!_setjmp(threads[threadIdx.x])) _longjmp(scheduler, 1);
}

__noinline__ void resume() {
    if (!_setjmp(scheduler)) _longjmp(threads[threadIdx.x], 1);
}

void serve() {
    for (;;) {
        pause();
        kernel();
        has_ended[threadIdx.x] = true;
    }
}

bool start_threads() {
    for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) {
        static ucontext_t context;
        getcontext(&context);
        context.uc_stack.ss_sp = stacks[threadIdx.x];
        context.uc_stack.ss_size = sizeof stacks[0];
        makecontext(&context, serve, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
    return true;
}

void run_block() {
    static bool have_started = start_threads();
    std::fill_n(has_ended, blockDim.x, false);
    while (std::count(has_ended, has_ended + blockDim.x, false))
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
            if (!has_ended[threadIdx.x]) resume();
}

template <class... Arguments, size_t... Numbers>
void choose(void (*function)(Arguments...), void** arguments, std::index_sequence<Numbers...>) {
    kernel = [=] { function(*(Arguments*) arguments[Numbers]...); };
}

template <class... Arguments>
void launch(void (*function)(Arguments...), unsigned across, unsigned down, unsigned threads, void** arguments) {
    choose(function, arguments, std::index_sequence_for<Arguments...>{});
    blockDim.x = threads;
    for (blockIdx.y = 0; blockIdx.y < down; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < across; blockIdx.x++) run_block();
}
}  // namespace turns

#define __syncthreads turns::pause
