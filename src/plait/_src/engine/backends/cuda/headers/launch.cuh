// What every kernel is given: the words of its arguments, and a range of rows. Any size of grid gives the same result.
#pragma once
#include "hardware.cuh"

using i64 = long long;

constexpr int BLOCK = 256, WARP = 32, WARPS = BLOCK / WARP;

template <class T>
DEVICE T least(T a, T b) {
    return a < b ? a : b;
}

DEVICE constexpr i64 divided_up(i64 count, i64 unit) { return (count + unit - 1) / unit; }

struct Rows {
    i64 begin, end;
    DEVICE i64 count() const { return end - begin; }
};

template <class T>
struct Matrix {
    T* first;
    i64 row_stride, column_stride;
    DEVICE T& operator()(i64 row, i64 column) const { return first[row * row_stride + column * column_stride]; }
};

// Reads a routine's arguments in order.
struct Words {
    const i64* at;

    DEVICE i64 next() { return *at++; }

    template <class T>
    DEVICE T* pointer() {
        return (T*)next();
    }

    // The part of a buffer that belongs to these rows, of which there must be some. It is null if the buffer is.
    template <class T>
    DEVICE Matrix<T> matrix(Rows rows) {
        T* const memory = pointer<T>();
        const i64 offset = next(), pitch = next();
        const i64* const slots = pointer<const i64>();
        return {memory ? memory + offset + (slots ? slots[rows.begin] : rows.begin) * pitch : nullptr, next(), 1};
    }

    template <class T>
    DEVICE Matrix<const T> weights() {
        const T* const memory = pointer<const T>();
        return {memory + next(), next(), next()};
    }
};

// Calls `work` for each number below `count`, spread over all threads of the grid.
template <class Work>
DEVICE void for_each(i64 count, Work work) {
    for (i64 n = (i64)blockIdx.x * BLOCK + threadIdx.x; n < count; n += (i64)gridDim.x * BLOCK) work(n);
}

template <class T>
DEVICE void fill(Words words, Rows) {
    T* const memory = words.pointer<T>();
    const i64 count = words.next();
    const T value = (T)__longlong_as_double(words.next());
    for_each(count, [&](i64 n) { memory[n] = value; });
}
