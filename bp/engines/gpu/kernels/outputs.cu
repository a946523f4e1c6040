// From the last layer's z to each row's loss and δL. Sums across a row's units are taken one by one, in order.

// The sum of what the block's threads have just written. They may write there again at once.
__device__ inline real shared_sum(const real* terms, int count) {
    __syncthreads();
    real total = 0;
    for (int term = 0; term < count; term++) total += terms[term];
    __syncthreads();
    return total;
}

// Softmax and its losses in bp/losses.py, cut at each sum across the row.
__device__ void softmax_loss(const Layer& last, int row, const real* y) {
    const int units = last.fan_out;
    const real* z = last.outputs + row * last.stride;
    real *losses = last.slopes + row * last.stride, *deltas = last.deltas + row * last.stride;
    real *errors = last.errors + row * last.stride, *overlaps = last.targets + row * last.stride;
    real top = z[0];
    for (int unit = 1; unit < units; unit++) top = z[unit] > top ? z[unit] : top;
    EACH_UNIT(unit) exact_exp(-fabs(z[unit] - top), deltas + unit);
    const real total = shared_sum(deltas, units);
    if (LOSS_KIND == SOFTMAX_CROSS_ENTROPY) {
        real log_of_total;
        exact_log(total, &log_of_total);
        EACH_UNIT(unit) {
            losses[unit] = y[unit] * (log_of_total - (z[unit] - top));
            deltas[unit] = deltas[unit] / total - y[unit];
        }
        return;
    }
    EACH_UNIT(unit) {
        const real probability = deltas[unit] = deltas[unit] / total;
        elementwise_loss(last, unit, probability, y[unit], losses + unit, errors + unit);
        overlaps[unit] = errors[unit] * probability;
    }
    const real overlap = shared_sum(overlaps, units);
    EACH_UNIT(unit) deltas[unit] *= errors[unit] - overlap;
}

// A block for each row. The last layer has no slopes, so its units' losses go there.
KERNEL losses_and_deltas(Rows rows, Layer last) {
    const int number = rows.cursor->number, row = rows.cursor->first + blockIdx.x, units = last.fan_out;
    if (blockIdx.x == 0 && threadIdx.x == 0) rows.cursor->next = number + 1;
    if (row >= rows.cursor->stop) return;
    const int place = number * rows.batch + row;
    const long long source = source_of(rows, place);
    const real *z = last.outputs + row * last.stride, *y = rows.y + source * units;
    real *losses = last.slopes + row * last.stride, *deltas = last.deltas + row * last.stride;
    const real weight = rows.weights ? rows.weights[source] : 1;
    if (LOSS_KIND != ELEMENTWISE) softmax_loss(last, row, y);
    else EACH_UNIT(unit) elementwise_loss(last, unit, z[unit], y[unit], losses + unit, deltas + unit);
    EACH_UNIT(unit) {
        deltas[unit] *= weight;
        if (last.linear_deltas) last.linear_deltas[row * last.begun_stride + unit] = deltas[unit];
        if (rows.z) rows.z[source * units + unit] = z[unit];
    }
    const real loss = shared_sum(losses, units);
    if (threadIdx.x == 0) rows.losses[place] = loss * weight;
}
