// The dense products that cuBLAS does not take. Most are small, so they are cut finely: a block has 16 x 32 of the
// result, and its warps divide the terms, which go straight from global memory to the units.
#pragma once
#include "units.cuh"

constexpr int PATCH_HEIGHT = 16;
constexpr int PATCH_WIDTH = 32;
constexpr int PATCH_PITCH = PATCH_WIDTH + 8;

// Calls `write(i, j, sum)` with the sum over k of left(i, k) * right(k, j).
template <class Unit, class Write, class T = typename Unit::T>
DEVICE void multiply_in_patches(Matrix<T> left, Matrix<T> right, i64 height, i64 depth, i64 width, Write write) {
    constexpr int TILES = PATCH_WIDTH / 8;
    const int warp = threadIdx.x / WARP;
    const i64 across = divided_up(width, PATCH_WIDTH);
    T* const partial = (T*)shared_memory();
    for (i64 patch = blockIdx.x; patch < divided_up(height, PATCH_HEIGHT) * across; patch += gridDim.x) {
        const i64 top = patch / across * PATCH_HEIGHT;
        const i64 first_column = patch % across * PATCH_WIDTH;
        const int rows = least<i64>(height - top, PATCH_HEIGHT);
        const int columns = least<i64>(width - first_column, PATCH_WIDTH);
        T totals[2] = {};
        for (i64 start = 0; start < depth; start += WARPS * SEGMENT) {
            const int terms = least<i64>(depth - start, WARPS * SEGMENT);
            T sums[TILES][4] = {};
#pragma unroll 1
            for (int first = warp * SPAN; first < terms; first += WARPS * SPAN) {
                const Unit unit([&](int i, int quarter) {
                    const auto read = [&](int k) { return left(top + i, start + k); };
                    return rounded_terms<Unit>(first + 4 * quarter, i < rows ? terms : 0, read);
                });
#pragma unroll
                for (int n = 0; n < TILES; ++n) {
                    // A tensor core's loads are few enough to be on their way together, which a branch would prevent.
                    if (Unit::IS_EXACT && 8 * n >= columns) break;
                    unit.add(sums[n], [&](int j, int quarter) {
                        const auto read = [&](int k) { return right(start + k, first_column + 8 * n + j); };
                        return rounded_terms<Unit>(first + 4 * quarter, 8 * n + j < columns ? terms : 0, read);
                    });
                }
            }
#pragma unroll
            for (int n = 0; n < TILES; ++n)
                for_each_sum(sums[n], [&](int i, int j, T sum) {
                    partial[(warp * PATCH_HEIGHT + i) * PATCH_PITCH + 8 * n + j] = sum;
                });
            __syncthreads();
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const T* const own = partial + (half * WARPS + warp) * PATCH_PITCH + threadIdx.x % WARP;
                T sum = 0;
#pragma unroll
                for (int part = 0; part < WARPS; ++part) sum += own[part * PATCH_HEIGHT * PATCH_PITCH];
                totals[half] += sum;
            }
            __syncthreads();
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int i = half * WARPS + warp;
            const int j = threadIdx.x % WARP;
            if (i < rows && j < columns) write(top + i, first_column + j, totals[half]);
        }
    }
}

template <class Unit, class T = typename Unit::T>
DEVICE void multiply(const DenseProduct<typename Unit::T> given, Rows rows) {
    if (!rows.count()) return;
    const Operands<T> operands(given, rows);
    multiply_in_patches<Unit>(
        operands.left, operands.right, operands.height, given.depth, given.width, [&](i64 i, i64 j, T sum) {
            operands.result(i, j) = operands.addend.first ? sum + operands.addend(i, j) : sum;
        });
}

template <class Unit, class T = typename Unit::T>
DEVICE void multiply_transposed(const DenseProduct<typename Unit::T> given, Rows rows) {
    const Operands<T> operands(given, rows);
    const Matrix<T> left{operands.left.first, 1, operands.left.row_stride};
    multiply_in_patches<Unit>(
        left, operands.right, given.depth, operands.height, given.width,
        [&](i64 i, i64 j, T sum) { operands.result(i, j) = sum; });
}

// Starts a result from its addend, for cuBLAS to add to.
template <class T>
DEVICE void copy_addend(const DenseProduct<T> given, Rows rows) {
    const Operands<T> operands(given, rows);
    const i64 width = given.width;
    for_each(operands.height * width, [&](i64 n) {
        operands.result(n / width, n % width) = operands.addend(n / width, n % width);
    });
}
