// What the kernels share that have a block for each row. The stages of bp/engines/stages.py are among them.

#define EACH_UNIT(unit) for (int unit = threadIdx.x; unit < units; unit += blockDim.x)
// The first PAD threads each keep one of a mean's running sums.
#define EACH_TERM(unit) \
    _Pragma("unroll 4") for (int unit = threadIdx.x; unit < units && threadIdx.x < PAD; unit += PAD)

__device__ inline real row_mean(real own_sum, int units) {
    __shared__ real shared[PAD];
    if (threadIdx.x < PAD) shared[threadIdx.x] = own_sum;
    __syncthreads();
    real sums[PAD];
    #pragma unroll
    for (int lane = 0; lane < PAD; lane++) sums[lane] = shared[lane];
    __syncthreads();
    #pragma unroll
    for (int half = PAD / 2; half > 0; half /= 2) {
        #pragma unroll
        for (int lane = 0; lane < half; lane++) sums[lane] += sums[lane + half];
    }
    return sums[0] / (real) units;
}
