// One tile of a matrix product. Each of its results is one chain of fused multiply-adds, through the links in order.

template <int N>
struct alignas(N * sizeof(real) < 16 ? N * sizeof(real) : 16) Pack {
    real at[N];
};

// One side of a product, from the tile's first line on. A line is a row of the left side or a column of the right.
struct Factor {
    const real* values;
    long long stride;
    int lines;
};

enum Order { LINKS_ADJOIN, LINES_ADJOIN };  // in memory

// A stage is the DEPTH links of one side that are in shared memory together.
template <int SIDE_, int ACROSS_, int DEPTH_BYTES>
struct Tile {
    static constexpr int SIDE = SIDE_, ACROSS = ACROSS_, DEPTH = DEPTH_BYTES / sizeof(real);
    static constexpr int THREADS = ACROSS * ACROSS, EACH = SIDE / ACROSS, GROUP = EACH < 4 ? EACH : 4;
    // One instruction reads a group of a thread's lines, or several links if it has only one line.
    static constexpr Order STAGED = EACH == 1 ? LINKS_ADJOIN : LINES_ADJOIN;
    // The spare places keep threads from meeting in a bank of shared memory.
    static constexpr int STAGE_ROW = (STAGED == LINKS_ADJOIN ? DEPTH : SIDE) + 4;
    static constexpr int STAGE_SIZE = (STAGED == LINKS_ADJOIN ? SIDE : DEPTH) * STAGE_ROW;

    __device__ static int place(int line, int link) {
        return STAGED == LINKS_ADJOIN ? line * STAGE_ROW + link : link * STAGE_ROW + line;
    }

    // Line `number` of the EACH that a thread has.
    __device__ static int line(int thread, int number) {
        return number / GROUP * ACROSS * GROUP + thread * GROUP + number % GROUP;
    }
};

// A thread's share of the next stage of one side. It is held in registers while the stage before is multiplied.
template <class T, Order ORDER>
struct Share {
    static constexpr int QUADS = T::SIDE * T::DEPTH / 4 / T::THREADS;
    static constexpr int WIDTH = ORDER == LINKS_ADJOIN ? T::DEPTH : T::SIDE, HEIGHT = T::SIDE * T::DEPTH / WIDTH;
    Factor factor;  // from the next stage's first link on
    Pack<4> quads[QUADS];

    // Quads that are turned on their way are taken in pairs from many rows, so that they land in different banks.
    __device__ static void locate(int number, int& line, int& link) {
        const unsigned quad = threadIdx.x + number * T::THREADS;
        const int row = ORDER == T::STAGED ? quad / (WIDTH / 4) : quad / 2 % HEIGHT;
        const int column = 4 * (ORDER == T::STAGED ? quad % (WIDTH / 4) : quad % 2 + quad / (2 * HEIGHT) * 2);
        line = ORDER == LINKS_ADJOIN ? row : column;
        link = ORDER == LINKS_ADJOIN ? column : row;
    }

    // Rows are padded with zeros, so a quad that begins inside one may be read whole. Links of 0 change no chain.
    __device__ void fetch(int links_left) {
        #pragma unroll
        for (int number = 0; number < QUADS; number++) {
            int line, link;
            locate(number, line, link);
            const long long at = ORDER == LINKS_ADJOIN ? line * factor.stride + link : link * factor.stride + line;
            const bool is_inside = line < factor.lines && link < links_left;
            quads[number] = is_inside ? *(const Pack<4>*) (factor.values + at) : Pack<4>{};
        }
        factor.values += ORDER == LINKS_ADJOIN ? T::DEPTH : T::DEPTH * factor.stride;
    }

    __device__ void put(real* stage) const {
        #pragma unroll
        for (int number = 0; number < QUADS; number++) {
            int line, link;
            locate(number, line, link);
            real* first = stage + T::place(line, link);
            if (ORDER == T::STAGED) {
                *(Pack<4>*) first = quads[number];
            } else {
                #pragma unroll
                for (int offset = 0; offset < 4; offset++) first[offset * T::STAGE_ROW] = quads[number].at[offset];
            }
        }
    }
};

// `start(row, column)` gives a chain's first value, and `finish(row, column, value)` takes its last.
template <class T, Order LEFT, Order RIGHT, class Start, class Finish>
__device__ void multiply(Factor left, Factor right, int links, Start start, Finish finish) {
    constexpr int EACH = T::EACH, GROUPS = EACH / T::GROUP, UNROLLED = T::DEPTH < 32 ? T::DEPTH : 32;
    typedef Pack<T::GROUP> Group;
    alignas(16) __shared__ real lefts[2][T::STAGE_SIZE], rights[2][T::STAGE_SIZE];
    // A warp has 4 by 8 of the threads' places, which takes the fewest reads.
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int down = warp / (T::ACROSS / 8) * 4 + lane / 8, across = warp % (T::ACROSS / 8) * 8 + lane % 8;
    Share<T, LEFT> left_share{left};
    Share<T, RIGHT> right_share{right};
    left_share.fetch(links);
    right_share.fetch(links);

    real sums[EACH][EACH];
    #pragma unroll
    for (int place = 0; place < EACH * EACH; place++) {
        const int row = T::line(down, place / EACH), column = T::line(across, place % EACH);
        sums[place / EACH][place % EACH] = row < left.lines && column < right.lines ? start(row, column) : 0;
    }

    for (int first = 0, turn = 0; first < links; first += T::DEPTH, turn ^= 1) {
        left_share.put(lefts[turn]);
        right_share.put(rights[turn]);
        __syncthreads();
        left_share.fetch(links - first - T::DEPTH);
        right_share.fetch(links - first - T::DEPTH);
        #pragma unroll 1
        for (int done = 0; done < T::DEPTH && first + done < links; done += UNROLLED) {
            #pragma unroll
            for (int step = 0; step < UNROLLED; step++) {
                const int link = done + step;
                Group a[GROUPS], b[GROUPS];
                #pragma unroll
                for (int group = 0; group < GROUPS; group++) {
                    a[group] = *(const Group*) &lefts[turn][T::place(T::line(down, group * T::GROUP), link)];
                    b[group] = *(const Group*) &rights[turn][T::place(T::line(across, group * T::GROUP), link)];
                }
                #pragma unroll
                for (int place = 0; place < EACH * EACH; place++) {
                    const int i = place / EACH, j = place % EACH;
                    sums[i][j] = fma(a[i / T::GROUP].at[i % T::GROUP], b[j / T::GROUP].at[j % T::GROUP], sums[i][j]);
                }
            }
        }
    }

    #pragma unroll
    for (int place = 0; place < EACH * EACH; place++) {
        const int row = T::line(down, place / EACH), column = T::line(across, place % EACH);
        if (row < left.lines && column < right.lines) finish(row, column, sums[place / EACH][place % EACH]);
    }
}
