// The first layer's ramps and levels, with the sums of bp/engines/compiled/source/lookup.py in the same order.
//
// A running sum cannot be split, and a thread that fetched its own terms would mostly wait. So a block brings a CHUNK
// of terms for a BAND of units to shared memory, one thread for each unit goes through them, and all store the results.

constexpr int NO_BIN = -1;
constexpr int CHUNK = 1024 / sizeof(real);

#define EACH_TERM(term) \
    _Pragma("unroll") for (int turn = 0, term = threadIdx.x / BAND; turn < CHUNK / BAND; turn++, term += BAND)

// Counted from the column's first. A code beyond the last level has none.
__device__ inline int bin_of(real cell, int bins, bool is_number) {
    const int bin = max(0, (int) cell);
    return bin < bins ? bin : is_number ? bins - 1 : NO_BIN;
}

// A block for each number and band. A number's first sum, of no weights, is always 0.
KERNEL running_sums(Layer layer, Lookups lookups) {
    __shared__ real terms[CHUNK][BAND];
    const int column = blockIdx.x, lane = threadIdx.x % BAND, unit = blockIdx.y * BAND + lane;
    const int stop = lookups.starts[column + 1];
    const real factor = factor_of(lookups, layer.fan_in + column);
    real total = 0;
    for (int first = lookups.starts[column]; first < stop; first += CHUNK) {
        const int count = min(CHUNK, stop - first);
        EACH_TERM(term) terms[term][lane] = lookups.weights[min(first + term, stop - 1) * layer.stride + unit];
        __syncthreads();
        if (threadIdx.x < BAND) {
            #pragma unroll 16
            for (int term = 0; term < count; term++) terms[term][lane] = total += terms[term][lane];
        }
        __syncthreads();
        EACH_TERM(term) {
            if (term < count)
                lookups.sums[(first + column + term + 1) * layer.stride + unit] = terms[term][lane] * factor;
        }
    }
}

// A block for each band. It works out what the centres of all the ramps come to.
KERNEL centre(Layer layer, Lookups lookups) {
    const int left = blockIdx.x * BAND;
    multiply<Tile<BAND, BAND, 512>, LINKS_ADJOIN, LINES_ADJOIN>(
        {lookups.scaled_centres, 0, 1},
        {lookups.weights + left, layer.stride, BAND},
        lookups.starts[lookups.numbers],
        [](int, int) { return (real) 0; },
        [&](int, int unit, real constant) { lookups.constant[left + unit] = constant; });
}

// A block for each row. It leaves the row's share of z in the layer's outputs.
KERNEL look_up(Rows rows, Layer layer, Lookups lookups) {
    const int row = rows.cursor->first + blockIdx.x, unit = blockIdx.y * blockDim.x + threadIdx.x;
    const int numbers = lookups.numbers;
    if (row >= rows.cursor->stop || unit >= layer.fan_out) return;
    real total = 0;
    #pragma unroll 8
    for (int column = 0; column < numbers; column++) {
        const real cell = lookups.cells[column * lookups.capacity + row];
        const int start = lookups.starts[column], bin = bin_of(cell, lookups.starts[column + 1] - start, true);
        const real* sums = lookups.sums + (start + column + bin) * layer.stride + unit;
        const real low = sums[0], high = sums[layer.stride];
        total = fma(cell - (real) bin, high - low, total + low);
    }
    total += lookups.constant[unit];
    #pragma unroll 8
    for (int column = numbers; column < lookups.columns; column++) {
        const real cell = lookups.cells[column * lookups.capacity + row];
        const int start = lookups.starts[column], bin = bin_of(cell, lookups.starts[column + 1] - start, false);
        const real w = bin == NO_BIN ? 0 : lookups.weights[(start + bin) * layer.stride + unit];
        total = fma(factor_of(lookups, layer.fan_in + column), w, total);
    }
    layer.outputs[row * layer.stride + unit] = total;
}

// A thread for each bin. It lists the bin's rows in order, after those of the column's higher bins.
KERNEL sort_rows(Rows rows, Lookups lookups) {
    const int place = blockIdx.x * blockDim.x + threadIdx.x, size = rows.cursor->size;
    if (place >= lookups.starts[lookups.columns]) return;
    const int column = lookups.column_of[place], start = lookups.starts[column];
    const int bins = lookups.starts[column + 1] - start, own = place - start;
    const bool is_number = column < lookups.numbers;
    const real* cells = lookups.cells + column * lookups.capacity;
    int listed = 0;
    #pragma unroll 16
    for (int row = 0; row < size; row++) listed += bin_of(__ldg(cells + row), bins, is_number) > own;
    #pragma unroll 16
    for (int row = 0; row < size; row++)
        if (bin_of(__ldg(cells + row), bins, is_number) == own)
            lookups.sorted_rows[column * lookups.capacity + listed++] = row;
    if (own == 0) lookups.members[column] = listed;
}

// (5), with a block for each column and band. A ramp gets all the δ of the bins above it and a fraction of each δ in
// its own, less its centre times the δ of the whole batch. A level gets the δ of its own rows.
KERNEL lookup_gradient(Rows rows, Layer layer, Lookups lookups) {
    // The first two come in holding δ, in the sorted order and in the batch's.
    __shared__ real owns[CHUNK][BAND], aboves[CHUNK][BAND], shares[CHUNK], totals[BAND];
    __shared__ int bins_of_rows[CHUNK + 1];
    const int column = blockIdx.x, lane = threadIdx.x % BAND, unit = blockIdx.y * BAND + lane;
    const int start = lookups.starts[column], bins = lookups.starts[column + 1] - start;
    const int members = lookups.members[column];
    const bool is_number = column < lookups.numbers;
    const int* sorted_rows = lookups.sorted_rows + column * lookups.capacity;
    const real *cells = lookups.cells + column * lookups.capacity, *deltas = layer.deltas + unit;
    real* gradient = lookups.gradient + start * layer.stride + unit;
    for (int bin = threadIdx.x / BAND; bin < bins; bin += BAND) gradient[bin * layer.stride] = 0;

    real own = 0, above = 0, total = 0;
    int bin_before = NO_BIN;
    for (int first = 0; first < members; first += CHUNK) {
        const int count = min(CHUNK, members - first);
        for (int term = threadIdx.x; term <= count; term += blockDim.x) {
            const real cell = cells[sorted_rows[min(first + term, members - 1)]];
            const int bin = bins_of_rows[term] = first + term < members ? bin_of(cell, bins, is_number) : NO_BIN;
            if (term < count) shares[term] = is_number ? cell - (real) bin : 1;
        }
        EACH_TERM(term) {
            const int place = min(first + term, members - 1);
            owns[term][lane] = deltas[sorted_rows[place] * layer.stride];
            aboves[term][lane] = deltas[place * layer.stride];
        }
        __syncthreads();
        if (threadIdx.x < BAND) {
            #pragma unroll 8
            for (int term = 0; term < count; term++) {
                const real delta = owns[term][lane];
                total += aboves[term][lane];
                owns[term][lane] = own = fma(shares[term], delta, bins_of_rows[term] == bin_before ? own : above);
                aboves[term][lane] = above += is_number ? delta : 0;
                bin_before = bins_of_rows[term];
            }
            totals[lane] = total;
        }
        __syncthreads();
        // A bin's last row finishes that bin, and the empty ramps below it.
        for (int term = threadIdx.x / BAND; term < count; term += BAND) {
            const int bin = bins_of_rows[term], next = bins_of_rows[term + 1];
            if (bin != next) gradient[bin * layer.stride] = owns[term][lane];
            for (int empty = bin - 1; is_number && empty > next; empty--)
                gradient[empty * layer.stride] = aboves[term][lane];
        }
        __syncthreads();
    }

    if (!is_number) return;
    #pragma unroll 8
    for (int bin = threadIdx.x / BAND; bin < bins; bin += BAND) {
        real& sum = gradient[bin * layer.stride];
        sum = fma(__ldg(lookups.negated_centres + start + bin), totals[lane], sum);
    }
}
