// The first layer's words and its columns' scales, with the sums of bp/engines/compiled/source/words.py and scales.py.

// A block for each row. It adds to what the lookups have left in the layer's outputs, if there are any.
KERNEL add_words(Rows rows, Layer layer, Lookups lookups, Words words) {
    const int row = rows.cursor->first + blockIdx.x, unit = blockIdx.y * blockDim.x + threadIdx.x;
    if (row >= rows.cursor->stop || unit >= layer.fan_out) return;
    const long long source = source_of(rows, rows.cursor->number * rows.batch + row);
    real total = lookups.columns ? layer.outputs[row * layer.stride + unit] : 0;
    #pragma unroll 4
    for (long long at = rows.word_starts[source]; at < rows.word_starts[source + 1]; at++) {
        const int word = rows.words[at];
        const real value = rows.word_values[at] * factor_of(lookups, rows.cells + words.bag_of_word[word]);
        total = fma(value, words.weights[word * layer.stride + unit], total);
    }
    layer.outputs[row * layer.stride + unit] = total;
}

// The first of the batch's words that is in this bag or a later one, among those of the whole epoch.
__device__ inline long long first_found(const Rows& rows, const Words& words, int bag) {
    return words.first_of_bag[(long long) rows.cursor->number * words.bags + bag];
}

// (5), with a block for each different word of the batch.
KERNEL word_gradient(Rows rows, Layer layer, Lookups lookups, Words words) {
    const long long found = first_found(rows, words, 0) + blockIdx.x;
    const int unit = blockIdx.y * blockDim.x + threadIdx.x;
    if (found >= first_found(rows, words, words.bags) || unit >= layer.stride) return;
    real total = 0;
    #pragma unroll 4
    for (long long at = words.row_starts[found]; at < words.row_starts[found + 1]; at++)
        total = fma(words.values[at], layer.deltas[words.rows[at] * layer.stride + unit], total);
    const real factor = factor_of(lookups, rows.cells + words.bag_of_word[words.found[found]]);
    words.gradient[blockIdx.x * layer.stride + unit] = total * factor;
}

// A thread for each unit of each bag. It sums the gradient's squares, and its products with the weights.
KERNEL sum_words(Rows rows, Layer layer, Lookups lookups, Words words, real* squares) {
    const int bag = blockIdx.x, unit = blockIdx.y * blockDim.x + threadIdx.x;
    if (unit >= layer.stride) return;
    const long long first = first_found(rows, words, 0), stop = first_found(rows, words, bag + 1);
    real square = 0, product = 0;
    #pragma unroll 8
    for (long long found = first_found(rows, words, bag); found < stop; found++) {
        const real gradient = words.gradient[(found - first) * layer.stride + unit];
        square = fma(gradient, gradient, square);
        product = fma(words.weights[words.found[found] * layer.stride + unit], gradient, product);
    }
    squares[bag * layer.stride + unit] = square;
    lookups.products[(lookups.columns + bag) * layer.stride + unit] = product;
}

KERNEL descend_words(Rows rows, State state, Layer layer, Words words) {
    const long long found = first_found(rows, words, 0) + blockIdx.x;
    const int unit = blockIdx.y * blockDim.x + threadIdx.x;
    if (found >= first_found(rows, words, words.bags) || unit >= layer.stride) return;
    const real* step = rows.steps + (long long) rows.cursor->number * STEP_SIZE;
    real* w = words.weights + words.found[found] * layer.stride + unit;
    const real shrinkage = step[SHRINKAGE] * words.waits[words.found[found]];
    move(rows, state, step, words.gradient[blockIdx.x * layer.stride + unit], true, shrinkage, w);
}

// A thread for each ramp.
KERNEL scale_centres(Layer layer, Lookups lookups) {
    const int ramp = blockIdx.x * blockDim.x + threadIdx.x;
    if (ramp < lookups.starts[lookups.numbers])
        lookups.scaled_centres[ramp] =
            lookups.negated_centres[ramp] * factor_of(lookups, layer.fan_in + lookups.column_of[ramp]);
}

// A thread for each unit of each looked-up column, whose gradient was worked out without its factor.
KERNEL scale_lookups(Layer layer, Lookups lookups) {
    const int column = blockIdx.x, unit = blockIdx.y * blockDim.x + threadIdx.x;
    if (unit >= layer.stride) return;
    const real factor = factor_of(lookups, layer.fan_in + column);
    real product = 0;
    #pragma unroll 8
    for (int bin = lookups.starts[column]; bin < lookups.starts[column + 1]; bin++) {
        const real gradient = lookups.gradient[bin * layer.stride + unit] *= factor;
        product = fma(lookups.weights[bin * layer.stride + unit], gradient, product);
    }
    lookups.products[column * layer.stride + unit] = product;
}

// A block of PAD threads for each of the table's columns.
KERNEL gradient_of_scales(Layer layer, Lookups lookups, Sums sums, real* gradient) {
    __shared__ real running[PAD];
    const int column = blockIdx.x;
    real total = 0;
    for (int member = lookups.member_starts[column]; member < lookups.member_starts[column + 1]; member++) {
        const int cell = lookups.members_of_scales[member];
        for (int unit = threadIdx.x; unit < layer.stride; unit += PAD) {
            const long long at = (1 + cell) * layer.stride + unit;
            if (cell < layer.fan_in) total = fma(layer.weights[at], tree_sum(sums, at), total);
            else total += lookups.products[(cell - layer.fan_in) * layer.stride + unit];
        }
    }
    running[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (int lane = 1; lane < PAD; lane++) total += running[lane];
    gradient[column] = lookups.scales[column] != 0 ? total / lookups.scales[column] : 0;
}
