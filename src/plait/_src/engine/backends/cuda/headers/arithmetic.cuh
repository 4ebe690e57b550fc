// The functions whose meaning in the IR is not that of C++.
#pragma once
#include "launch.cuh"

// Like NumPy's, these pass a NaN on.
template <class T>
DEVICE T larger(T a, T b) {
    return a > b || a != a ? a : b;
}

template <class T>
DEVICE T smaller(T a, T b) {
    return a < b || a != a ? a : b;
}

// The overflow of a signed integer is undefined, so sums and products are taken without a sign.
DEVICE unsigned wrapping(int x) { return x; }
DEVICE unsigned long long wrapping(i64 x) { return x; }

// Dividing by 0 gives 0, and dividing the lowest integer by -1 wraps around.
template <class T>
DEVICE T quotient(T dividend, T divisor) {
    if (divisor == -1) return 0 - wrapping(dividend);
    return divisor == 0 ? 0 : dividend / divisor;
}

template <class T>
DEVICE T left_over(T dividend, T divisor) {
    return divisor == 0 || divisor == -1 ? 0 : dividend % divisor;
}

template <class Integer, class Real>
DEVICE Integer saturated(Real x) {
    constexpr Integer highest = (1ull << (8 * sizeof(Integer) - 1)) - 1;
    constexpr Integer lowest = -highest - 1;
    if (x != x) return 0;
    // The lowest is a power of two, so it is exact as a Real. The highest may not be.
    if (x >= -(Real)lowest) return highest;
    return x <= (Real)lowest ? lowest : (Integer)x;
}

// It is 0 if there are no entries.
DEVICE i64 nearest_entry(i64 index, i64 entries) { return larger(smaller(index, entries - 1), 0LL); }
