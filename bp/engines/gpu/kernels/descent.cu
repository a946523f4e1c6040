// Adding the shards' gradients in the tree of bp/shards.py, and the optimizer's step. A thread has one parameter.

__device__ inline long long own_parameter() {
    return (long long) blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ inline real tree_sum(const Sums& sums, long long at) {
    real stack[32], sum = 0;  // the tree is no deeper than an int is long
    for (int shard = 0, height = 0; shard < sums.count; shard++) {
        sum = sums.values[shard * sums.size + at];
        for (int added = 0; added < sums.additions[shard]; added++) sum = stack[--height] + sum;
        stack[height++] = sum;
    }
    return sum;
}

__device__ inline real gradient_of(const Sums& sums, const Lookups& lookups, long long at) {
    return at < sums.size ? tree_sum(sums, at) : lookups.gradient[at - sums.size];
}

KERNEL add_shards(Sums sums, real* total) {
    const long long at = own_parameter();
    if (at < sums.size) total[at] = tree_sum(sums, at);
}

// (6) and (7).
__device__ inline void move(
    const Rows& rows, const State& state, const real* step, real gradient, bool decays, real shrinkage, real* w
) {
    update(state.rule, step, gradient, decays, w, state.size);
    if (shrinkage > 0) shrink(w, shrinkage);
    if (!isfinite(*w)) rows.cursor->has_overflowed = 1;
}

// For all but the words.
KERNEL descend(Rows rows, State state, Sums sums, Lookups lookups) {
    const long long at = own_parameter();
    if (at >= state.words_start) return;
    real step[STEP_SIZE];
    #pragma unroll
    for (int field = 0; field < STEP_SIZE; field++)
        step[field] = rows.steps[(long long) rows.cursor->number * STEP_SIZE + field];
    if (at >= state.scales_start) step[RATE] *= SCALE_RATE;
    const real shrinkage = state.shrinks[at] ? step[SHRINKAGE] : 0;
    move(rows, state, step, gradient_of(sums, lookups, at), state.decays[at], shrinkage, state.weights + at);
}
