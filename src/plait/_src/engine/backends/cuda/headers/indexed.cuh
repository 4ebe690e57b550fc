// Routines that follow indices in the data. Their sums have a fixed order, so they repeat exactly.
#pragma once
#include "fused.cuh"

// The lines that a CSR matrix has for some rows.
template <class T>
struct Sparse {
    const int* starts;
    const int* columns;
    const T* values;
    i64 inner, depth, width, lines;

    DEVICE Sparse(const SparseProduct<T>& given, Rows rows)
        : starts(given.starts + rows.begin * given.inner), columns(given.columns), values(given.values),
          inner(given.inner), depth(given.depth), width(given.width), lines(rows.count() * given.inner) {}

    template <class Take>
    DEVICE void for_each_entry(i64 line, Take take) const {
        for (int n = starts[line]; n < starts[line + 1]; ++n) take((i64)columns[n], values[n]);
    }
};

template <class T>
DEVICE void sparse_multiply(const SparseProduct<T> given, Rows rows) {
    if (!rows.count()) return;
    const Sparse<T> x(given, rows);
    const Matrix<T> result = matrix_at(given.result, rows.begin);
    const Matrix<T> weights = matrix_at(given.right, rows.begin);
    for_each(x.lines * x.width, [&](i64 n) {
        T sum = 0;
        x.for_each_entry(n / x.width, [&](i64 k, T value) { sum = fma(value, weights(k, n % x.width), sum); });
        result(n / x.width, n % x.width) = sum;
    });
}

// For each column that has entries and each j below the width, calls `write` with the sum of value * y(line, j).
// A column may have millions of entries, so the sums are kept in float64.
template <class T, class Read, class Write>
DEVICE void sum_columns(const Sparse<T>& x, const int* by_column, Read y, Write write) {
    const i64 count = x.starts[x.lines] - x.starts[0];
    for_each(count * x.width, [&](i64 n) {
        const i64 first = n / x.width;
        const i64 j = n % x.width;
        const i64 column = x.columns[by_column[first]];
        if (first > 0 && x.columns[by_column[first - 1]] == column) return;
        double sum = 0;
        for (i64 k = first; k < count && x.columns[by_column[k]] == column; ++k)
            sum += x.values[by_column[k]] * y((i64)by_column[count + k], j);
        write(column, j, (T)sum);
    });
}

// The result was cleared.
template <class T>
DEVICE void sparse_multiply_transposed(const ColumnSums<T> given, Rows rows) {
    const Sparse<T> x(given.product, rows);
    const Matrix<T> result = matrix_at(given.product.result, 0);
    const Matrix<T> y = matrix_at(given.product.right, rows.begin);
    sum_columns(x, given.by_column, y, [&](i64 k, i64 j, T sum) { result(k, j) = sum; });
}

// It may be in a loop, so it clears its own rows.
template <class T>
DEVICE void expand(const SparseProduct<T> given, Rows rows) {
    if (!rows.count()) return;
    const Sparse<T> x(given, rows);
    const Matrix<T> result = matrix_at(given.result, rows.begin);
    for (i64 line = blockIdx.x; line < x.lines; line += gridDim.x) {
        for (i64 j = threadIdx.x; j < x.width; j += BLOCK) result(line, j) = 0;
        x.for_each_entry(line, [&](i64 j, T value) {
            if (j % BLOCK == threadIdx.x) result(line, j) += value;
        });
    }
}

template <class T>
DEVICE void filter(const SparseProduct<T> given, Rows rows) {
    const Sparse<T> x(given, rows);
    T* const result = given.result.memory + rows.begin * x.width * x.inner;
    const T* const weights = given.right.memory;
    for_each(x.lines * x.width, [&](i64 n) {
        const i64 output = n / x.inner % x.width;
        const i64 line = n / x.inner / x.width * x.inner + n % x.inner;
        T sum = 0;
        x.for_each_entry(line, [&](i64 k, T value) { sum = fma(value, weights[output * x.depth + k], sum); });
        result[n] = sum;
    });
}

// The result was cleared.
template <class T>
DEVICE void filter_weights(const ColumnSums<T> given, Rows rows) {
    const Sparse<T> x(given.product, rows);
    T* const result = given.product.result.memory;
    const T* const y = given.product.right.memory;
    sum_columns(
        x, given.by_column,
        [&](i64 line, i64 output) { return y[(line / x.inner * x.width + output) * x.inner + line % x.inner]; },
        [&](i64 k, i64 output, T sum) { result[output * x.depth + k] = sum; });
}
