// What every kernel is given: the words of its arguments, and a range of rows. Any size of grid gives the same result.
#pragma once
#include "arguments.cuh"  // Written by structs.py.

using i64 = long long;
using u8 = unsigned char;

constexpr int BLOCK = 256;
constexpr int WARP = 32;
constexpr int WARPS = BLOCK / WARP;

template <class T>
DEVICE T least(T a, T b) {
    return a < b ? a : b;
}

DEVICE constexpr i64 divided_up(i64 count, i64 unit) { return (count + unit - 1) / unit; }

struct Rows {
    i64 begin, end;
    DEVICE i64 count() const { return end - begin; }
};

// Whether there are rows, and none of their sequences goes on. The whole block must call it.
DEVICE bool have_all_ended(const u8* going, Rows rows) {
    bool is_going = false;
    for (i64 row = rows.begin + threadIdx.x; row < rows.end; row += blockDim.x) is_going |= going[row] != 0;
    return !__syncthreads_or(is_going) && rows.count() > 0;
}

template <class T>
struct Matrix {
    T* first;
    i64 row_stride, column_stride;
    DEVICE T& operator()(i64 row, i64 column) const { return first[row * row_stride + column * column_stride]; }
};

// The matrix of one row of a space. Its elements are of the routine's type, unless `Element` says otherwise.
template <class T, class Element = T>
DEVICE Matrix<Element> matrix_at(const MatrixPlace<T>& place, i64 row) {
    const i64 start = place.offset + (place.table ? place.table[row] : row) * place.pitch;
    return {(Element*)place.memory + start, place.row_stride, place.column_stride};
}

// One of the matrices that these rows have, `groups` each.
template <class T, class Element = T>
DEVICE Matrix<Element> matrix_of(const StackPlace<T>& stack, i64 groups, Rows rows, i64 number) {
    Matrix<Element> matrix = matrix_at<T, Element>(stack.first, rows.begin + number / groups);
    matrix.first += number % groups * stack.stride;
    return matrix;
}

// The operands of a dense product for some rows, of which there must be at least one if they are in a loop.
template <class T>
struct Operands {
    Matrix<T> result, left, right, addend;
    i64 height;

    // The compiler can use what it knows here: only the right operand may have its columns apart.
    DEVICE static Matrix<T> with_whole_rows(Matrix<T> matrix) { return {matrix.first, matrix.row_stride, 1}; }

    DEVICE Operands(const DenseProduct<T>& given, Rows rows)
        : result(with_whole_rows(matrix_at(given.result, rows.begin))), left(with_whole_rows(matrix_at(given.left, rows.begin))),
          right(matrix_at(given.right, rows.begin)), addend(with_whole_rows(matrix_at(given.addend, rows.begin))),
          height(rows.count() * given.inner) {}
};

// Calls `work` for each number below `count`, spread over all threads of the grid.
template <class Work>
DEVICE void for_each(i64 count, Work work) {
    for (i64 n = (i64)blockIdx.x * BLOCK + threadIdx.x; n < count; n += (i64)gridDim.x * BLOCK) work(n);
}

template <class T>
DEVICE void fill(const Filling<T> given, Rows) {
    T value;
    memcpy(&value, &given.pattern, sizeof value);
    for_each(given.bytes / sizeof value, [&](i64 n) { given.memory[n] = value; });
}
