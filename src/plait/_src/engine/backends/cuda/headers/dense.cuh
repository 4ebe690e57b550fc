// Products in tiles of 64 x 64, one for a block at a time: those of stacks of matrices, and convolutions.
#pragma once
#include "units.cuh"

constexpr int TILE = 64;
constexpr int TILE_SPANS = 2;
constexpr int TILE_DEPTH = TILE_SPANS * SPAN;

// A thread's share of one operand's next terms, on its way from global to shared memory: a quarter of each span.
// DEEP says that terms are neighbours in memory; otherwise rows or columns are.
template <class Unit, bool DEEP>
struct Prefetch {
    Terms<typename Unit::T> values[TILE_SPANS];

    DEVICE static int line() { return DEEP ? threadIdx.x / 4 : threadIdx.x % TILE; }
    DEVICE static int quarter() { return DEEP ? threadIdx.x % 4 : threadIdx.x / TILE; }

    template <class Read>
    DEVICE void fetch(Read read, bool has_line, int first_term, int depth) {
#pragma unroll
        for (int span = 0; span < TILE_SPANS; ++span)
            values[span] = rounded_terms<Exact<typename Unit::T>>(
                first_term + span * SPAN + 4 * quarter(), has_line ? depth : 0, read);
    }

    // To round them any earlier would wait for them.
    DEVICE void put(Terms<typename Unit::T>* tile) const {
#pragma unroll
        for (int span = 0; span < TILE_SPANS; ++span)
            tile[4 * TILE * span + place_of(line(), quarter())] =
                rounded_terms<Unit>(0, 4, [&](int k) { return values[span].at[k]; });
    }
};

// One of the tiles of a result. Each warp has 16 of its rows and 32 of its columns.
template <class Unit>
struct Tile {
    using T = typename Unit::T;
    i64 height, width, top, first_column;
    T sums[4][4] = {};

    DEVICE static i64 count(i64 height, i64 width) { return divided_up(height, TILE) * divided_up(width, TILE); }

    DEVICE Tile(i64 number, i64 height, i64 width)
        : height(height), width(width), top(number / divided_up(width, TILE) * TILE),
          first_column(number % divided_up(width, TILE) * TILE) {}

    DEVICE static int warp_row() { return threadIdx.x / WARP / 2 * 16; }
    DEVICE static int warp_column() { return threadIdx.x / WARP % 2 * 32; }

    // Adds the sums over k of left(row, k) * right(column, k).
    template <bool LEFT_DEEP, bool RIGHT_DEEP, class Left, class Right>
    DEVICE void add(Left left, Right right, i64 depth) {
        const i64 i = top + Prefetch<Unit, LEFT_DEEP>::line();
        const i64 j = first_column + Prefetch<Unit, RIGHT_DEEP>::line();
        for (i64 start = 0; start < depth; start += SEGMENT)
            add_segment<LEFT_DEEP, RIGHT_DEEP>(
                [&](int k) { return left(i, start + k); }, i < height, [&](int k) { return right(j, start + k); },
                j < width, (int)least<i64>(SEGMENT, depth - start));
    }

    // The next terms are fetched while these are multiplied.
    template <bool LEFT_DEEP, bool RIGHT_DEEP, class Left, class Right>
    DEVICE void add_segment(Left left, bool has_row, Right right, bool has_column, int depth) {
        Terms<T>* const rows = (Terms<T>*)shared_memory();
        Terms<T>* const columns = rows + 4 * TILE * TILE_SPANS;
        const bool is_needed = top + warp_row() < height && first_column + warp_column() < width;
        T recent[4][4] = {};
        Prefetch<Unit, LEFT_DEEP> of_left;
        Prefetch<Unit, RIGHT_DEEP> of_right;
        of_left.fetch(left, has_row, 0, depth);
        of_right.fetch(right, has_column, 0, depth);
#pragma unroll 1
        for (int done = 0; done < depth; done += TILE_DEPTH) {
            of_left.put(rows);
            of_right.put(columns);
            __syncthreads();
            of_left.fetch(left, has_row, done + TILE_DEPTH, depth);
            of_right.fetch(right, has_column, done + TILE_DEPTH, depth);
#pragma unroll 1
            for (int span = 0; is_needed && span < TILE_SPANS; ++span) {
                const Unit unit(lines_at(rows + 4 * (TILE * span + warp_row())));
#pragma unroll
                for (int n = 0; n < 4; ++n) unit.add(recent[n], lines_at(columns + 4 * (TILE * span + warp_column() + 8 * n)));
            }
            __syncthreads();
        }
#pragma unroll
        for (int n = 0; n < 16; ++n) sums[n / 4][n % 4] += recent[n / 4][n % 4];
    }

    template <class Write>
    DEVICE void finish(Write write) const {
#pragma unroll
        for (int n = 0; n < 4; ++n)
            for_each_sum(sums[n], [&](int row, int column, T sum) {
                const i64 i = top + warp_row() + row;
                const i64 j = first_column + warp_column() + 8 * n + column;
                if (i < height && j < width) write(i, j, sum);
            });
    }
};

template <class Unit, bool LEFT_DEEP, bool RIGHT_DEEP, class T = typename Unit::T>
DEVICE void multiply_stacks(const Stacks<typename Unit::T> given, Rows rows) {
    const i64 tiles = Tile<Unit>::count(given.height, given.width);
    for (i64 number = blockIdx.x; number < rows.count() * given.groups * tiles; number += gridDim.x) {
        const auto own = [&](const StackPlace<T>& stack) { return matrix_of(stack, given.groups, rows, number / tiles); };
        const Matrix<T> result = own(given.result);
        const Matrix<T> left = own(given.left);
        const Matrix<T> right = own(given.right);
        Tile<Unit> tile(number % tiles, given.height, given.width);
        tile.template add<LEFT_DEEP, RIGHT_DEEP>(left, [&](i64 j, i64 k) { return right(k, j); }, given.depth);
        tile.finish([&](i64 i, i64 j, T sum) { result(i, j) = sum; });
    }
}

template <class Unit, class T = typename Unit::T>
DEVICE void convolve(const Convolution<typename Unit::T> given, Rows rows) {
    const i64 tiles = Tile<Unit>::count(given.outputs, given.length);
    for (i64 number = blockIdx.x; number < rows.count() * given.groups * tiles; number += gridDim.x) {
        const i64 plane = rows.begin * given.groups + number / tiles;
        const T* const image = given.images + plane * given.image_size;
        const T* const weights = given.other + plane % given.groups * given.outputs * given.depth;
        Tile<Unit> tile(number % tiles, given.outputs, given.length);
        tile.template add<true, false>(
            [&](i64 o, i64 k) { return weights[o * given.depth + k]; },
            [&](i64 j, i64 k) { return image[given.taps[k] + j]; },
            given.depth);
        tile.finish([&](i64 o, i64 j, T sum) { given.result[(plane * given.outputs + o) * given.length + j] = sum; });
    }
}

// The result has few tiles and long sums, so each of `parts` copies of it takes some segments of the images.
template <class Unit, class T = typename Unit::T>
DEVICE void convolve_weights(const SplitConvolution<typename Unit::T> split, Rows rows) {
    const Convolution<T>& given = split.convolution;
    const i64 parts = split.parts;
    const i64 tiles = Tile<Unit>::count(given.outputs, given.depth);
    const i64 segments = divided_up(given.length, SEGMENT);
    for (i64 number = blockIdx.x; number < parts * given.groups * tiles; number += gridDim.x) {
        const i64 group = number / tiles % given.groups;
        const i64 part = number / tiles / given.groups;
        Tile<Unit> tile(number % tiles, given.outputs, given.depth);
        for (i64 n = part; n < rows.count() * segments; n += parts) {
            const i64 plane = (rows.begin + n / segments) * given.groups + group;
            const i64 start = n % segments * SEGMENT;
            const T* const image = given.images + plane * given.image_size + start;
            const T* const y = given.other + plane * given.outputs * given.length + start;
            tile.template add<true, true>(
                [&](i64 o, i64 j) { return y[o * given.length + j]; },
                [&](i64 k, i64 j) { return image[given.taps[k] + j]; },
                least<i64>(SEGMENT, given.length - start));
        }
        tile.finish([&](i64 o, i64 k, T sum) {
            given.result[(number / tiles * given.outputs + o) * given.depth + k] = sum;
        });
    }
}
