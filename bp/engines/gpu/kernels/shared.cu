// What every kernel may use.

#define KERNEL extern "C" __global__ void

// The row of x and y that is met at this place.
__device__ inline long long source_of(const Rows& rows, int place) {
    return rows.order ? rows.order[place] : place;
}

// A unit's dropout mask. Validation rows have none.
__device__ inline real mask_of(const Rows& rows, const Layer& layer, int number, int row, int unit) {
    real mask = 1;
    if (rows.keys && layer.drop_below) {
        const unsigned* keys = rows.keys + 2 * ((long long) number * rows.hidden_layers + layer.number);
        const unsigned own[2] = {__ldg(keys), __ldg(keys + 1)};
        dropout_mask((unsigned) row * layer.units + unit, own, layer.drop_below, (real) layer.keep_scale, &mask);
    }
    return mask;
}

// What the inputs of a cell are multiplied by. The bags are counted after the cells.
__device__ inline real factor_of(const Lookups& lookups, int cell) {
    return lookups.scale_count ? lookups.scales[lookups.owners[cell]] : 1;
}
