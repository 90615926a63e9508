// The int8 screen and the float64 rescoring on an NVIDIA GPU of compute capability 8.0 or more.
// cuda.py launches these kernels, and defines PANEL and THREADS.
//
// `pack` and `terms` are the bounds of pack.py and bounds.py, which docs/exactness.md proves.
// `rescore` adds in the order of exact.py. It gives the same bits only under --fmad=false.

typedef long long int64;
typedef unsigned long long uint64;

constexpr int STEP = 64;                // int8 values of a row that four lanes load together
constexpr int PARTS = PANEL / THREADS;  // thread blocks that share a tile, 32 rows to a warp
constexpr int WAVE = 8;                 // neighbouring tiles of one panel, which share the cache
constexpr unsigned WARP = 0xffffffff;
constexpr double MARGIN = 0x1p-30;
constexpr double CAP = 0x1p28;

// One block. Arrays are by slot, unless they say otherwise.
struct Side {
    const int* groups;
    const double* vectors;  // (vector, width)
    const int* order;       // the vector in each slot
    const double* thresholds;
    const double* scale;    // by panel
    double* largest_error;  // by panel
    double* norm;
    double* error;
    signed char* words;  // (step, slot, STEP)
    int64 used, panels, width;
};

// A list of pairs of slots. `count` goes on past `capacity`, so that an overflow shows.
struct Pairs {
    int* i;
    int* j;
    uint64* count;
    uint64 capacity;

    __device__ uint64 append(int row, int column) const {
        const uint64 at = atomicAdd(count, 1ULL);
        if (at < capacity) i[at] = row, j[at] = column;
        return at;
    }
};

__device__ int64 thread_number() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }

// The sum over a run of lanes, in each of them.
template <int LANES>
__device__ double lane_sum(double value) {
    for (int half = LANES / 2; half; half /= 2) value += __shfl_xor_sync(WARP, value, half);
    return value;
}

// A warp for each vector: its largest absolute coordinate.
extern "C" __global__ void magnitudes(
    const double* vectors, const double* centre, int64 count, int64 width, double* out
) {
    const int64 vector = thread_number() / 32;
    if (vector >= count) return;
    double largest = 0;
    for (int c = threadIdx.x % 32; c < width; c += 32)
        largest = fmax(largest, fabs(vectors[vector * width + c] - centre[c]));
    for (int half = 16; half; half /= 2)
        largest = fmax(largest, __shfl_xor_sync(WARP, largest, half));
    if (threadIdx.x % 32 == 0) out[vector] = largest;
}

// A warp for each slot: its int8 words, their norm, and a bound on what rounding lost.
extern "C" __global__ void pack(Side side, const double* centre) {
    const int64 slot = thread_number() / 32;
    if (slot >= side.used) return;
    const double* vector = side.vectors + side.order[slot] * side.width;
    const double scale = side.scale[slot / PANEL], inverse = 1 / scale;
    double square = 0, lost = 0;
    for (int c = threadIdx.x % 32; c < side.width; c += 32) {
        const double value = (vector[c] - centre[c]) * inverse, rounded = rint(value);
        side.words[(c / STEP * side.panels * PANEL + slot) * STEP + c % STEP] = int(rounded);
        square += rounded * rounded;
        lost += (value - rounded) * (value - rounded);
    }
    const double norm = sqrt(lane_sum<32>(square));
    const double error =
        (sqrt(lane_sum<32>(lost)) * (1 + MARGIN) + norm * 0x1p-48 + 0x1p-500) * scale;
    if (threadIdx.x % 32) return;
    side.norm[slot] = norm * scale;
    side.error[slot] = error;
    // Non-negative floats sort as their bits do.
    atomicMax((int64*)side.largest_error + slot / PANEL, __double_as_longlong(error));
}

// One side of a tile, in shared memory.
template <int SLOTS>
struct __align__(16) Edge {
    int bias[SLOTS], cutoff[SLOTS], group[SLOTS];

    __device__ void terms(const Side& own, int first, const Side& other, int other_panel) {
        const double inverse =
            1 / (sqrt(own.scale[first / PANEL]) * sqrt(other.scale[other_panel]));
        for (int s = threadIdx.x; s < SLOTS; s += THREADS) {
            const double threshold = own.thresholds[first + s];
            const double norm = own.norm[first + s] * inverse;
            const double root = sqrt(fmax(threshold, 0.0) * (1 + MARGIN) + 1e-310);
            const double radius =
                (root + own.error[first + s] + other.largest_error[other_panel]) * inverse;
            const double room = fmin(0.5 * radius * radius * (1 + MARGIN) + 0x1p-100, 7 * CAP);
            bias[s] = -int(floor(fmin(0.5 * norm * norm * (1 - MARGIN), CAP)));
            cutoff[s] = threshold >= 0 ? -int(ceil(room)) : int(7 * CAP);
            group[s] = own.groups[first + s];
        }
    }
};

// A warp's register tile of 32 rows and 64 columns. Each lane holds 4 rows and 16 columns of it.
struct RegisterTile {
    int closeness[4][16];

    // Where the tensor cores put a lane's values: rows within the thread block, and columns.
    static __device__ int row(int r) { return threadIdx.x / 32 * 32 + threadIdx.x % 32 / 4 + 8 * r; }
    static __device__ int column(int c) { return c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2; }

    // Adds 32 products to the pairs of rows r and r + 1 with columns c and c + 1.
    __device__ void multiply(int r, int c, int2 upper, int2 lower, int2 columns) {
        asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(closeness[r][c]), "+r"(closeness[r][c + 1]),
              "+r"(closeness[r + 1][c]), "+r"(closeness[r + 1][c + 1])
            : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y),
              "r"(columns.x), "r"(columns.y));
    }

    // Both sides hand their values to the tensor cores in the same shuffled order. That leaves a
    // dot product as it is, and lets each lane load 16 bytes at once, with no shared memory.
    __device__ RegisterTile(
        const Side& rows, int first_row, const int* row_bias,
        const Side& columns, int first_column, const int* column_bias
    ) {
#pragma unroll
        for (int r = 0; r < 4; r++)
#pragma unroll
            for (int c = 0; c < 16; c++) closeness[r][c] = row_bias[row(r)] + column_bias[column(c)];
        const int lane = threadIdx.x % 32;
        const int4* left = (const int4*)rows.words + 4 * int64(first_row + threadIdx.x - lane) + lane;
        const int4* right = (const int4*)columns.words + 4 * int64(first_column) + lane;
#pragma unroll 1
        for (int done = 0; done < rows.width; done += STEP) {
            int4 x[4];
#pragma unroll
            for (int r = 0; r < 4; r++) x[r] = __ldg(left + 32 * r);
#pragma unroll
            for (int c = 0; c < 16; c += 2) {
                const int4 y = __ldg(right + 16 * c);
#pragma unroll
                for (int r = 0; r < 4; r += 2) {
                    multiply(r, c, {x[r].x, x[r].y}, {x[r + 1].x, x[r + 1].y}, {y.x, y.y});
                    multiply(r, c, {x[r].z, x[r].w}, {x[r + 1].z, x[r + 1].w}, {y.z, y.w});
                }
            }
            left += 4 * rows.panels * PANEL;
            right += 4 * columns.panels * PANEL;
        }
    }
};

// Lists the pairs that pass the screen, in the tiles numbered from `first_tile`. The numbers run
// from the diagonal outwards, WAVE tiles of each panel at a time.
extern "C" __global__ __launch_bounds__(THREADS, 512 / THREADS) void screen(
    Side rows, Side columns, int64 first_tile, int triangle, Pairs out
) {
    __shared__ Edge<THREADS> down;
    __shared__ Edge<PANEL> across;
    const int64 tile = first_tile + blockIdx.x / PARTS;
    const int a = tile / WAVE % rows.panels;
    const int offset = tile / WAVE / rows.panels * WAVE + tile % WAVE;
    if (offset + (triangle ? a : 0) >= columns.panels) return;
    const int b = (a * columns.panels / rows.panels + offset) % columns.panels;
    const int first_row = a * PANEL + blockIdx.x % PARTS * THREADS;
    down.terms(rows, first_row, columns, b);
    across.terms(columns, b * PANEL, rows, a);
    __syncthreads();

#pragma unroll 1
    for (int start = 0; start < PANEL; start += 64) {
        const int first_column = b * PANEL + start;
        const RegisterTile t(rows, first_row, down.bias, columns, first_column, across.bias + start);
        unsigned passed[2] = {0, 0};
#pragma unroll
        for (int r = 0; r < 4; r++)
#pragma unroll
            for (int c = 0; c < 16; c++)
                if (t.closeness[r][c] >= min(down.cutoff[t.row(r)], across.cutoff[start + t.column(c)]))
                    passed[r / 2] |= 1u << (r % 2 * 16 + c);
        for (uint64 bits = uint64(passed[1]) << 32 | passed[0]; bits; bits &= bits - 1) {
            const int bit = __ffsll(bits) - 1, r = t.row(bit / 16), c = t.column(bit % 16);
            const int i = first_row + r, j = first_column + c;
            if (i < rows.used && j < columns.used && (!triangle || j >= i)
                && down.group[r] != across.group[start + c])
                out.append(i, j);
        }
    }
}

// Cuts the columns into 4 * gridDim.y classes, and lists each row's closest column of each class.
// With twice as many classes as neighbours, the k-th of these is nearly the k-th of all columns.
extern "C" __global__ __launch_bounds__(THREADS) void guess(
    Side rows, Side columns, int64 first_panel, Pairs out
) {
    __shared__ Edge<THREADS> down;
    __shared__ Edge<PANEL> across;
    const int first_row = first_panel * PANEL + blockIdx.x * THREADS;
    double best[4] = {};
    int chosen[4] = {-1, -1, -1, -1};
    for (int b = blockIdx.y; b < columns.panels; b += gridDim.y) {
        __syncthreads();
        down.terms(rows, first_row, columns, b);
        across.terms(columns, b * PANEL, rows, first_row / PANEL);
        __syncthreads();
        const int used = min(columns.used - b * PANEL, int64(PANEL));
#pragma unroll 1
        for (int start = 0; start < used; start += 64) {
            const int first_column = b * PANEL + start;
            const RegisterTile t(rows, first_row, down.bias, columns, first_column, across.bias + start);
#pragma unroll
            for (int r = 0; r < 4; r++) {
                int top = -0x7fffffff, where = -1;
#pragma unroll
                for (int c = 0; c < 16; c++)
                    if (t.closeness[r][c] > top && start + t.column(c) < used
                        && down.group[t.row(r)] != across.group[start + t.column(c)])
                        top = t.closeness[r][c], where = c;
                const double value = top * columns.scale[b];  // in a unit that all panels share
                if (where >= 0 && (chosen[r] < 0 || value > best[r]))
                    best[r] = value, chosen[r] = first_column + t.column(where);
            }
        }
    }
#pragma unroll
    for (int r = 0; r < 4; r++)
        if (chosen[r] >= 0 && first_row + RegisterTile::row(r) < rows.used)
            out.append(first_row + RegisterTile::row(r), chosen[r]);
}

// Sixteen lanes for each candidate: its exact squared distance, kept if it is within a threshold.
extern "C" __global__ void rescore(
    Side rows, Side columns, Pairs candidates, int64 count, Pairs out, double* values
) {
    const int64 pair = thread_number() / 16, width = rows.width;
    const int i = candidates.i[min(pair, count - 1)], j = candidates.j[min(pair, count - 1)];
    const double* x = rows.vectors + rows.order[i] * width;
    const double* y = columns.vectors + columns.order[j] * width;
    const int whole = width - width % 16;
    double total = 0;
    for (int c = threadIdx.x % 16; c < whole; c += 16) total += (x[c] - y[c]) * (x[c] - y[c]);
    total = lane_sum<16>(total);
    if (pair >= count || threadIdx.x % 16) return;
    for (int c = whole; c < width; c++) total += (x[c] - y[c]) * (x[c] - y[c]);
    if (total * (1 - MARGIN) <= fmax(rows.thresholds[i], columns.thresholds[j]))
        values[out.append(i, j)] = total;
}
