// A dense layer's three products, with the equations of docs/maths.md. Each block works out one tile.

__device__ const Pack<4> ONES = {{1, 1, 1, 1}};  // the input that a bias multiplies

// The first row and column of this block's tile, in a result that is so many columns wide.
template <class T>
__device__ void locate_tile(int columns, int& top, int& left) {
    const int across = (columns + T::SIDE - 1) / T::SIDE;
    top = blockIdx.x / across * T::SIDE;
    left = blockIdx.x % across * T::SIDE;
}

// It is called for each of a thread's results, and would be too long to repeat there.
__device__ __noinline__ void finish_unit(int activation, real z, real mask, real* unit, real* slope) {
    activate(activation, z, mask, unit, slope);
}

// (1). The bias is the first link of each chain. The last layer, and one that has a stage, is left as z.
template <class T>
__device__ void forward(const Rows& rows, const Layer& layer) {
    const Cursor batch = *rows.cursor;
    int top, left;
    locate_tile<T>(layer.fan_out, top, left);
    top += batch.first;
    if (top >= batch.stop) return;
    const long long corner = top * layer.stride + left;
    multiply<T, LINKS_ADJOIN, LINES_ADJOIN>(
        {layer.inputs + top * layer.input_stride, layer.input_stride, batch.stop - top},
        {layer.weights + layer.stride + left, layer.stride, layer.fan_out - left},
        layer.fan_in,
        [&](int row, int unit) {
            const real begun = layer.begun ? layer.begun[(top + row) * layer.begun_stride + left + unit] : 0;
            return begun + layer.weights[left + unit];
        },
        [&](int row, int unit, real z) {
            const long long at = corner + row * layer.stride + unit;
            const real mask = mask_of(rows, layer, batch.number, top + row, left + unit);
            if (layer.activation == NO_ACTIVATION || left + unit >= layer.units) layer.outputs[at] = z;
            else finish_unit(layer.activation, z, mask, layer.outputs + at, layer.slopes + at);
        });
}

// (4): from this layer's deltas to those of the one below.
template <class T>
__device__ void backward(const Rows& rows, const Layer& layer, const Layer& below) {
    const Cursor batch = *rows.cursor;
    int top, left;
    locate_tile<T>(layer.fan_in, top, left);
    top += batch.first;
    if (top >= batch.stop) return;
    const real* __restrict__ slopes = below.slopes + top * below.stride + left;
    real* __restrict__ deltas = below.deltas + top * below.stride + left;
    const bool has_a_stage = below.passes_back;
    multiply<T, LINKS_ADJOIN, LINKS_ADJOIN>(
        {layer.deltas + top * layer.stride, layer.stride, batch.stop - top},
        {layer.weights + (1 + left) * layer.stride, layer.stride, layer.fan_in - left},
        layer.fan_out,
        [](int, int) { return (real) 0; },
        [=](int row, int unit, real error) {
            const long long at = row * below.stride + unit;
            deltas[at] = has_a_stage ? error : error * __ldg(slopes + at);
        });
}

// (5), for the shard that the grid's second axis counts. The tiles below the last input are the bias's.
template <class T>
__device__ void gradient(const Rows& rows, const Layer& layer) {
    const int shard = rows.first_shard + blockIdx.y, size = rows.cursor->size;
    const int first = first_row_of(shard, rows.shards, size), stop = first_row_of(shard + 1, rows.shards, size);
    int top, left;
    locate_tile<T>(layer.fan_out, top, left);
    const real* deltas = layer.deltas + first * layer.stride + left;
    const bool is_bias = top >= layer.fan_in;
    const Factor inputs = {layer.inputs + first * layer.input_stride + top, layer.input_stride, layer.fan_in - top};
    real* sums = layer.gradient + blockIdx.y * layer.gradient_stride + (is_bias ? 0 : 1 + top) * layer.stride + left;
    multiply<T, LINES_ADJOIN, LINES_ADJOIN>(
        is_bias ? Factor{ONES.at, 0, 1} : inputs,
        {deltas, layer.stride, layer.fan_out - left},
        stop - first,
        [](int, int) { return (real) 0; },
        [&](int input, int unit, real sum) {
            const bool is_of_a_linear_path = left + unit >= layer.units;  // which has no bias
            sums[input * layer.stride + unit] = is_bias && is_of_a_linear_path ? 0 : sum;
        });
}

// In float32, two blocks of the largest tile fit in one processor's registers.
#define TILE_KERNEL(ACROSS) KERNEL __launch_bounds__(ACROSS * ACROSS, 8 / sizeof(real))
#define DENSE_KERNELS(SIDE, ACROSS, DEPTH_BYTES)                                 \
    TILE_KERNEL(ACROSS) forward_##SIDE(Rows rows, Layer layer) {                 \
        forward<Tile<SIDE, ACROSS, DEPTH_BYTES>>(rows, layer);                   \
    }                                                                            \
    TILE_KERNEL(ACROSS) backward_##SIDE(Rows rows, Layer layer, Layer below) {   \
        backward<Tile<SIDE, ACROSS, DEPTH_BYTES>>(rows, layer, below);           \
    }                                                                            \
    TILE_KERNEL(ACROSS) gradient_##SIDE(Rows rows, Layer layer) {                \
        gradient<Tile<SIDE, ACROSS, DEPTH_BYTES>>(rows, layer);                  \
    }
