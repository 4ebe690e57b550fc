// The ways in which a warp multiplies 16 rows by 8 columns, DEPTH terms at a time.
//
// Lane 4 g + q holds the sums for rows g and g + 8, in columns 2 q and 2 q + 1. `load` takes the rows from a function
// of (row, k). `add` takes the columns from shared memory, where each is contiguous and they are `pitch` apart.
#pragma once
#include "launch.cuh"

DEVICE int quad() { return threadIdx.x % WARP / 4; }
DEVICE int within_quad() { return threadIdx.x % 4; }

// With this distance between columns, the lanes that read together use different banks.
DEVICE constexpr int pitch_for(int depth) { return (int)divided_up(depth, 32) * 32 + 8; }

// Calls `take(row, column, sum)` for this lane's sums.
template <class T, class Take>
DEVICE void for_each_sum(const T (&sums)[4], Take take) {
#pragma unroll
    for (int n = 0; n < 4; ++n) take(quad() + n / 2 * 8, 2 * within_quad() + n % 2, sums[n]);
}

template <class Element>
struct Exact {
    using T = Element;
    static constexpr int DEPTH = 8;
    T rows[2][DEPTH];

    template <class Left>
    DEVICE void load(Left left) {
#pragma unroll
        for (int n = 0; n < 2 * DEPTH; ++n) rows[n / DEPTH][n % DEPTH] = left(quad() + n / DEPTH * 8, n % DEPTH);
    }

    DEVICE void add(T (&sums)[4], const T* columns, int pitch) const {
#pragma unroll
        for (int k = 0; k < DEPTH; ++k)
#pragma unroll
            for (int n = 0; n < 4; ++n)
                sums[n] = fma(rows[n / 2][k], columns[(2 * within_quad() + n % 2) * pitch + k], sums[n]);
    }
};

#ifdef HAS_TENSOR_CORES
template <int COUNT>
struct alignas(4 * COUNT) Floats {
    float at[COUNT];
};

// The instructions give a lane terms that are not neighbours. A sum may take its terms in any order, so here a lane has
// neighbouring terms of both operands, which it reads at once.
struct Tf32 {
    using T = float;
    static constexpr int DEPTH = 8;
    unsigned rows[4];

    template <class Left>
    DEVICE void load(Left left) {
#pragma unroll
        for (int n = 0; n < 4; ++n) rows[n] = to_tf32(left(quad() + n % 2 * 8, 2 * within_quad() + n / 2));
    }

    DEVICE void add(T (&sums)[4], const T* columns, int pitch) const {
        const Floats<2> terms = *(const Floats<2>*)(columns + quad() * pitch + 2 * within_quad());
        multiply_tf32(sums, rows, to_tf32(terms.at[0]), to_tf32(terms.at[1]));
    }
};

struct Bfloat16 {
    using T = float;
    static constexpr int DEPTH = 16;
    unsigned rows[4];

    template <class Left>
    DEVICE void load(Left left) {
#pragma unroll
        for (int n = 0; n < 4; ++n) {
            const int row = quad() + n % 2 * 8, k = 4 * within_quad() + n / 2 * 2;
            rows[n] = to_bfloat16_pair(left(row, k), left(row, k + 1));
        }
    }

    DEVICE void add(T (&sums)[4], const T* columns, int pitch) const {
        const Floats<4> terms = *(const Floats<4>*)(columns + quad() * pitch + 4 * within_quad());
        multiply_bfloat16(
            sums, rows, to_bfloat16_pair(terms.at[0], terms.at[1]), to_bfloat16_pair(terms.at[2], terms.at[3]));
    }
};
#endif
