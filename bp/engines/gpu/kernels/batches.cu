// Taking the next batch of rows, and adding up their losses.

__device__ inline int first_row_of(int shard, int shards, int batch_size) {
    return (long long) batch_size * shard / shards;
}

__device__ inline int size_of_batch(const Rows& rows, int number) {
    return min(rows.batch, rows.count - number * rows.batch);
}

// A block for each row of the batch. Every later kernel of the update learns from the cursor which batch this is.
KERNEL gather(Rows rows, Layer first, Lookups lookups) {
    const int number = rows.cursor->next, size = size_of_batch(rows, number), row = blockIdx.x;
    if (row == 0 && threadIdx.x == 0) {
        rows.cursor->number = number;
        rows.cursor->size = size;
        rows.cursor->first = first_row_of(rows.first_shard, rows.shards, size);
        rows.cursor->stop = first_row_of(rows.stop_shard, rows.shards, size);
    }
    if (row >= size) return;
    const real* __restrict__ cells = rows.x + source_of(rows, number * rows.batch + row) * rows.cells;
    real* __restrict__ inputs = first.inputs + row * first.input_stride;
    #pragma unroll 8
    for (int input = threadIdx.x; input < first.fan_in; input += blockDim.x)
        inputs[input] = cells[input] * factor_of(lookups, input);
    for (int column = threadIdx.x; column < lookups.columns; column += blockDim.x)
        lookups.cells[column * lookups.capacity + row] = cells[first.fan_in + column];
}

// A thread for each shard of each update of the epoch.
KERNEL add_up_losses(Rows rows, double* shard_losses) {
    const long long place = (long long) blockIdx.x * blockDim.x + threadIdx.x;
    const long long number = place / rows.shards;
    const int shard = place % rows.shards;
    if (number * rows.batch >= rows.count || shard < rows.first_shard || shard >= rows.stop_shard) return;
    const int size = size_of_batch(rows, number), stop = first_row_of(shard + 1, rows.shards, size);
    double total = 0;
    for (int row = first_row_of(shard, rows.shards, size); row < stop; row++)
        total += (double) rows.losses[number * rows.batch + row];
    shard_losses[place] = total;
}
