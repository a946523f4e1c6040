// A gradient's squares, in the order that bp/engines/packing.py gives, and the slopes that show idle units.

// A thread for each unit of each piece.
KERNEL sum_squares(Squares squares, Sums sums, Lookups lookups) {
    const long long* piece = squares.pieces + 4 * (long long) blockIdx.x;
    const long long start = piece[0], rows = piece[1], width = piece[2], unit = blockIdx.y * blockDim.x + threadIdx.x;
    if (unit >= width || !rows) return;  // words.cu has the bags
    real total = 0;
    #pragma unroll 8
    for (long long row = 0; row < rows; row++) {
        const real gradient = gradient_of(sums, lookups, start + row * width + unit);
        total = fma(gradient, gradient, total);
    }
    squares.sums[piece[3] + unit] = total;
}

// One block, with a thread for each running sum. It lowers the scale of the step in hand.
KERNEL clip(Rows rows, Squares squares) {
    __shared__ real sums[RUNNING_SUMS];
    real total = 0;
    #pragma unroll 8
    for (long long at = threadIdx.x; at < squares.size; at += RUNNING_SUMS) total += squares.sums[at];
    sums[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (int sum = 1; sum < RUNNING_SUMS; sum++) total += sums[sum];
    real* scale = rows.steps + (long long) rows.cursor->number * STEP_SIZE + SCALE;
    const real most = (real) squares.clip / sqrt(total);
    if (most < *scale) *scale = most;
}

// A thread for each unit.
KERNEL watch_slopes(Rows rows, Layer layer, real* largest) {
    const int unit = blockIdx.x * blockDim.x + threadIdx.x;
    if (unit >= layer.units) return;
    real found = largest[unit];
    #pragma unroll 8
    for (int row = rows.cursor->first; row < rows.cursor->stop; row++) {
        const real size = fabs(layer.slopes[row * layer.stride + unit]);
        found = size > found ? size : found;
    }
    largest[unit] = found;
}
