// The int8 screen on a GPU's tensor cores. A block of threads takes one tile, and each of its warps
// takes 64 rows by 48 columns at a time. gpu.py defines PANEL, MARGIN, WARPS, CROWD and ROOM.

constexpr int HEIGHT = 64, WIDTH = 48;
constexpr int ROWS = HEIGHT / 8, COLUMNS = WIDTH / 4;  // of one thread
enum Outcome { WAITING, SCREENED, CROWDED };

// The arrays of a `Packed`, with its thresholds and groups.
struct Side {
    const int4* words;  // in the order in which a warp loads them
    const double *norm, *error, *offset, *scale, *largest_norm, *largest_error;
    const int* groups;
    const double* thresholds;
    long long used, steps, bilinear;
};

struct Edge {
    int bias[PANEL], cutoff[PANEL], group[PANEL];
};

__device__ double raised(double value, double share) {
    return value * (value > 0 ? 1 + share : 1 - share);
}

// As `edge_terms` in bounds.py, for signed bytes.
__device__ void fill(Edge& edge, const Side& own, int panel, const Side& other, int other_panel) {
    const double cap = 1 << 28;
    const double inverse = 1 / (sqrt(own.scale[panel]) * sqrt(other.scale[other_panel]));
    for (int s = threadIdx.x; s < PANEL; s += blockDim.x) {
        const int slot = panel * PANEL + s;
        const double norm = own.norm[slot], error = own.error[slot];
        double term, radius = raised(own.thresholds[slot], MARGIN) + 1e-310;
        if (own.bilinear) {
            const double longest = other.largest_norm[other_panel] * inverse;
            term = own.offset[slot] * inverse * inverse;
            term -= MARGIN * fabs(term) + (error + MARGIN * norm) * inverse * longest * (1 + MARGIN);
            radius = radius * inverse * inverse;
        } else {
            radius = (sqrt(fmax(radius, 0.0)) + error + other.largest_error[other_panel]) * inverse;
            radius = 0.5 * (radius * radius);
            term = 0.5 * ((norm * inverse) * (norm * inverse)) * (1 - MARGIN);
        }
        radius = fmax(fmin(raised(radius, MARGIN) + 0x1p-100, 7 * cap), -7 * cap);
        if (own.thresholds[slot] < 0 && isinf(own.thresholds[slot])) radius = -7 * cap;
        if (!(term >= -cap)) term = 0, radius = 7 * cap;
        edge.bias[s] = -floor(fmin(term, cap));
        edge.cutoff[s] = -ceil(radius);
        edge.group[s] = own.groups[slot];
    }
}

// Where the instruction leaves its sums: a thread's row r and column c, from its first ones.
__device__ int row_at(int i, int r) { return i + 8 * r; }
__device__ int column_at(int j, int c) { return j + c / 2 * 8 + c % 2; }

// Adds the products of 32 bytes of 16 rows and 8 columns.
__device__ void multiply(int* upper, int* lower, int4 rows, int first, int second) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(upper[0]), "+r"(upper[1]), "+r"(lower[0]), "+r"(lower[1])
        : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(first), "r"(second));
}

// Calls `visit(i, j, closeness)` for each of this thread's shares of tile (a, b).
template <class Visit>
__device__ void over_tile(const Side& rows, int a, const Side& columns, int b, Edge* edges, Visit visit) {
    fill(edges[0], rows, a, columns, b);
    fill(edges[1], columns, b, rows, a);
    __syncthreads();
    const int lane = threadIdx.x % 32, stride = 32 * rows.steps, across = PANEL / WIDTH;
    for (int part = threadIdx.x / 32; part < PANEL / HEIGHT * across; part += WARPS) {
        const int top = part / across * HEIGHT, left = part % across * WIDTH;
        const int i = top + lane / 4, j = left + lane % 4 * 2;
        const int4* x = rows.words + (long long)(a * PANEL + top) / 16 * stride + lane;
        const int4* y = columns.words + (long long)(b * PANEL + left) / 16 * stride + lane;
        int sums[ROWS][COLUMNS];
#pragma unroll
        for (int n = 0; n < ROWS * COLUMNS; n++) {
            const int r = n / COLUMNS, c = n % COLUMNS;
            sums[r][c] = edges[0].bias[row_at(i, r)] + edges[1].bias[column_at(j, c)];
        }
#pragma unroll 2
        for (int step = 0; step < stride; step += 32) {
#pragma unroll
            for (int n = 0; n < ROWS * COLUMNS / 8; n++) {
                const int r = n / (COLUMNS / 4), c = n % (COLUMNS / 4);
                const int4 u = __ldg(x + r * stride + step), v = __ldg(y + c * stride + step);
                multiply(sums[2 * r] + 4 * c, sums[2 * r + 1] + 4 * c, u, v.x, v.y);
                multiply(sums[2 * r] + 4 * c + 2, sums[2 * r + 1] + 4 * c + 2, u, v.z, v.w);
            }
        }
        visit(i, j, sums);
    }
}

// Appends each tile's candidates to `found` while there is ROOM. `counts` holds the places that were
// asked for, and those that were filled.
extern "C" __global__ void __launch_bounds__(32 * WARPS)
screen(Side rows, Side columns, const int2* tiles, bool triangle, int2* found, int* counts, char* outcomes) {
    __shared__ Edge edges[2];
    __shared__ ushort2 held[CROWD];
    __shared__ int count, start;
    if (threadIdx.x == 0) count = 0, start = *(volatile int*)counts;
    __syncthreads();
    if (start >= ROOM) return;
    const int a = tiles[blockIdx.x].x, b = tiles[blockIdx.x].y;
    const int height = rows.used - a * PANEL, width = columns.used - b * PANEL;
    over_tile(rows, a, columns, b, edges, [&](int i, int j, const int (&sums)[ROWS][COLUMNS]) {
        int cutoffs[COLUMNS];
#pragma unroll
        for (int c = 0; c < COLUMNS; c++) cutoffs[c] = edges[1].cutoff[column_at(j, c)];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = row_at(i, r), cutoff = edges[0].cutoff[row];
            int mask = 0;
#pragma unroll
            for (int c = 0; c < COLUMNS; c++) mask |= (sums[r][c] >= min(cutoff, cutoffs[c])) << c;
            for (; mask && row < height; mask &= mask - 1) {
                const int column = column_at(j, __ffs(mask) - 1);
                if (column >= width || (triangle && a == b && column < row)) continue;
                if (edges[0].group[row] == edges[1].group[column]) continue;
                const int place = atomicAdd(&count, 1);
                if (place < CROWD) held[place] = make_ushort2(row, column);
            }
        }
    });
    __syncthreads();
    if (threadIdx.x == 0) {
        start = count > CROWD ? ROOM : atomicAdd(counts, count);
        outcomes[blockIdx.x] = count > CROWD ? CROWDED : start < ROOM ? SCREENED : WAITING;
        if (start < ROOM) atomicAdd(counts + 1, count);
    }
    __syncthreads();
    for (int n = threadIdx.x; n < count && start < ROOM; n += blockDim.x)
        found[start + n] = make_int2(a * PANEL + held[n].x, b * PANEL + held[n].y);
}

// For the rows from panel `first` on, the closest column in each of so many strata of the columns.
// `best` starts at 0. Its upper words sort by closeness, and its lower words are the columns.
extern "C" __global__ void __launch_bounds__(32 * WARPS)
closest(Side rows, Side columns, int first, int strata, unsigned long long* best) {
    __shared__ Edge edges[2];
    const int a = first + blockIdx.y, b = blockIdx.x;
    const int width = columns.used - b * PANEL;
    // A tile's unit grows with the scale of its columns, and the last panel has the largest.
    const float unit = columns.scale[b] / columns.scale[gridDim.x - 1];
    over_tile(rows, a, columns, b, edges, [&](int i, int j, const int (&sums)[ROWS][COLUMNS]) {
        const int stratum = (b * (PANEL / COLUMNS) + j / WIDTH * 4 + threadIdx.x % 4) % strata;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = row_at(i, r), group = edges[0].group[row];
            int most = -2147483647, where = -1;
#pragma unroll
            for (int c = 0; c < COLUMNS; c++) {
                const int column = column_at(j, c);
                if (sums[r][c] > most && column < width && edges[1].group[column] != group)
                    most = sums[r][c], where = column;
            }
            const int bits = __float_as_int(most * unit);
            const unsigned long long key = (unsigned)(bits ^ (bits >> 31 | 0x80000000));
            unsigned long long* place = best + (long long)(blockIdx.y * PANEL + row) * strata + stratum;
            if (where >= 0) atomicMax(place, key << 32 | (b * PANEL + where));
        }
    });
}
