// Routines that follow indices in the data. Their sums have a fixed order, so they repeat exactly.
#pragma once
#include "fused.cuh"

// A CSR matrix with `inner` lines for each row, `depth` columns, and `width` numbers on the other side of the product.
template <class T>
struct Sparse {
    const int *starts, *columns;
    const T* values;
    i64 inner, depth, width, lines;

    DEVICE Sparse(Words& words, Rows rows)
        : starts(words.pointer<const int>()), columns(words.pointer<const int>()), values(words.pointer<const T>()),
          inner(words.next()), depth(words.next()), width(words.next()), lines(rows.count() * inner) {
        starts += rows.begin * inner;
    }

    template <class Take>
    DEVICE void for_each_entry(i64 line, Take take) const {
        for (int n = starts[line]; n < starts[line + 1]; ++n) take((i64)columns[n], values[n]);
    }
};

template <class T>
DEVICE void sparse_multiply(Words words, Rows rows) {
    if (!rows.count()) return;
    const Sparse<T> x(words, rows);
    const Matrix<T> result = words.matrix<T>(rows), weights = words.matrix<T>(rows);
    for_each(x.lines * x.width, [&](i64 n) {
        T sum = 0;
        x.for_each_entry(n / x.width, [&](i64 k, T value) { sum = fma(value, weights(k, n % x.width), sum); });
        result(n / x.width, n % x.width) = sum;
    });
}

// For each column that has entries and each j below the width, calls `write` with the sum of value * y(line, j).
// `by_column` holds the entries' numbers, sorted by column, and then their lines.
template <class T, class Read, class Write>
DEVICE void sum_columns(const Sparse<T>& x, const int* by_column, Read y, Write write) {
    const i64 count = x.starts[x.lines] - x.starts[0];
    for_each(count * x.width, [&](i64 n) {
        const i64 first = n / x.width, j = n % x.width, column = x.columns[by_column[first]];
        if (first > 0 && x.columns[by_column[first - 1]] == column) return;
        T sum = 0;
        for (i64 k = first; k < count && x.columns[by_column[k]] == column; ++k)
            sum = fma(x.values[by_column[k]], y((i64)by_column[count + k], j), sum);
        write(column, j, sum);
    });
}

// The result was cleared.
template <class T>
DEVICE void sparse_multiply_transposed(Words words, Rows rows) {
    const Sparse<T> x(words, rows);
    const Matrix<T> result = words.matrix<T>(rows), y = words.matrix<T>(rows);
    sum_columns(x, words.pointer<const int>(), y, [&](i64 k, i64 j, T sum) { result(k, j) = sum; });
}

// It may be in a loop, so it clears its own rows.
template <class T>
DEVICE void expand(Words words, Rows rows) {
    if (!rows.count()) return;
    const Sparse<T> x(words, rows);
    const Matrix<T> result = words.matrix<T>(rows);
    for (i64 line = blockIdx.x; line < x.lines; line += gridDim.x) {
        for (i64 j = threadIdx.x; j < x.width; j += BLOCK) result(line, j) = 0;
        x.for_each_entry(line, [&](i64 j, T value) {
            if (j % BLOCK == threadIdx.x) result(line, j) += value;
        });
    }
}

template <class T>
DEVICE void filter(Words words, Rows rows) {
    const Sparse<T> x(words, rows);
    T* const result = words.pointer<T>() + rows.begin * x.width * x.inner;
    const T* const weights = words.pointer<const T>();
    for_each(x.lines * x.width, [&](i64 n) {
        const i64 output = n / x.inner % x.width, line = n / x.inner / x.width * x.inner + n % x.inner;
        T sum = 0;
        x.for_each_entry(line, [&](i64 k, T value) { sum = fma(value, weights[output * x.depth + k], sum); });
        result[n] = sum;
    });
}

// The result was cleared.
template <class T>
DEVICE void filter_weights(Words words, Rows rows) {
    const Sparse<T> x(words, rows);
    T* const result = words.pointer<T>();
    const T* const y = words.pointer<const T>();
    sum_columns(
        x, words.pointer<const int>(),
        [&](i64 line, i64 output) { return y[(line / x.inner * x.width + output) * x.inner + line % x.inner]; },
        [&](i64 k, i64 output, T sum) { result[output * x.depth + k] = sum; });
}

// Each row has `count` indices into `size` elements. One outside that range means the nearest end.
template <class T>
struct Lookups {
    T* result;
    const T* values;
    const int* indices;
    i64 count, size;

    DEVICE explicit Lookups(Words& words)
        : result(words.pointer<T>()), values(words.pointer<const T>()), indices(words.pointer<const int>()),
          count(words.next()), size(words.next()) {}

    DEVICE i64 place(i64 n) const { return n / count * size + least<i64>(larger(indices[n], 0), size - 1); }
};

template <class T>
DEVICE void look_up(Words words, Rows rows) {
    const Lookups<T> x(words);
    for_each(rows.count() * x.count, [&](i64 n) {
        n += rows.begin * x.count;
        x.result[n] = x.size ? x.values[x.place(n)] : 0;
    });
}

template <class T>
DEVICE void tally(Words words, Rows rows) {
    const Lookups<T> x(words);
    for (i64 row = rows.begin + blockIdx.x; row < rows.end && x.size; row += gridDim.x) {
        for (i64 j = threadIdx.x; j < x.size; j += BLOCK) x.result[row * x.size + j] = 0;
        for (i64 n = row * x.count; n < (row + 1) * x.count; ++n)
            if ((x.place(n) - row * x.size) % BLOCK == threadIdx.x) x.result[x.place(n)] += x.values[n];
    }
}

// A warp finds a line's leaders one after another, each as the best of those behind the one before.
template <class T>
DEVICE void leaders(Words words, Rows rows) {
    int* const result = words.pointer<int>();
    const T* const values = words.pointer<const T>();
    const i64 inner = words.next(), size = words.next(), count = words.next();
    const i64 first = rows.begin * inner + blockIdx.x * WARPS + threadIdx.x / WARP;
    for (i64 line = first; line < rows.end * inner; line += gridDim.x * WARPS) {
        const auto key = [&](int j) {
            const T value = values[line * size + j];
            return value != value ? (T)__int_as_float(0x7f800000) : value;
        };
        const auto is_ahead = [&](int j, int other) { return key(j) > key(other) || (key(j) == key(other) && j < other); };
        const auto better = [&](int j, int other) { return other < 0 || (j >= 0 && is_ahead(j, other)) ? j : other; };
        for (int place = 0, previous = -1; place < count; ++place) {
            int best = -1;
            for (int j = threadIdx.x % WARP; j < size; j += WARP)
                if (previous < 0 || is_ahead(previous, j)) best = better(j, best);
            previous = across<WARP>(best, better);
            if (threadIdx.x % WARP == 0) result[line * count + place] = previous;
        }
    }
}
