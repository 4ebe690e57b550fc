// The ways in which a warp multiplies 16 rows by 8 columns, a span of 16 terms at a time.
//
// Lane 4 g + q holds the sums for rows g and g + 8, in columns 2 q and 2 q + 1. A unit is made from a function of
// (row, quarter), which gives four neighbouring terms. `add` takes such a function of (column, quarter).
// Both operands must have been `rounded`.
#pragma once
#include "launch.cuh"

constexpr int SPAN = 16;

// Terms are summed in segments of this many, so that a long sum does not round each one away.
constexpr int SEGMENT = 512;

DEVICE int quad() { return threadIdx.x % WARP / 4; }
DEVICE int within_quad() { return threadIdx.x % 4; }

template <class T>
struct alignas(16) Terms {
    T at[4];
};

// Of a quarter of one line's span in shared memory.
// Neighbouring lanes then use different banks, whether they differ in line or in quarter.
DEVICE int place_of(int line, int quarter) { return 4 * line + (quarter ^ line / 2 % 4); }

// The lines of a span that are laid out so.
template <class T>
DEVICE auto lines_at(const Terms<T>* first) {
    return [=](int line, int quarter) { return first[place_of(line, quarter)]; };
}

// The terms from `first` on, as far as there are any before `end`.
template <class Unit, class Read>
DEVICE Terms<typename Unit::T> rounded_terms(int first, int end, Read read) {
    Terms<typename Unit::T> terms;
#pragma unroll
    for (int n = 0; n < 4; ++n) terms.at[n] = Unit::rounded(first + n < end ? read(first + n) : 0);
    return terms;
}

// Calls `take(row, column, sum)` for this lane's sums.
template <class T, class Take>
DEVICE void for_each_sum(const T (&sums)[4], Take take) {
#pragma unroll
    for (int n = 0; n < 4; ++n) take(quad() + n / 2 * 8, 2 * within_quad() + n % 2, sums[n]);
}

template <class Element>
struct Exact {
    using T = Element;
    static constexpr int SPANS_AT_ONCE = 1;
    static constexpr bool IS_EXACT = true;
    Terms<T> rows[2][4];

    DEVICE static T rounded(T x) { return x; }

    template <class Left>
    DEVICE explicit Exact(Left left) {
#pragma unroll
        for (int n = 0; n < 8; ++n) rows[n / 4][n % 4] = left(quad() + n / 4 * 8, n % 4);
    }

    template <class Right>
    DEVICE void add(T (&sums)[4], Right right) const {
#pragma unroll
        for (int n = 0; n < 8; ++n) {
            const int quarter = n / 2;
            const int column = n % 2;
            const Terms<T> terms = right(2 * within_quad() + column, quarter);
#pragma unroll
            for (int k = 0; k < 4; ++k) {
                sums[column] = fma(rows[0][quarter].at[k], terms.at[k], sums[column]);
                sums[2 + column] = fma(rows[1][quarter].at[k], terms.at[k], sums[2 + column]);
            }
        }
    }
};

#ifdef HAS_TENSOR_CORES
// The instructions give a lane terms that are not neighbours. A sum may take its terms in any order, so here a lane has
// the same quarter of both operands, which it reads at once.
struct TensorCore {
    using T = float;
    static constexpr int SPANS_AT_ONCE = 8;
    static constexpr bool IS_EXACT = false;
    Terms<T> upper, lower;

    template <class Left>
    DEVICE explicit TensorCore(Left left) : upper(left(quad(), within_quad())), lower(left(quad() + 8, within_quad())) {}
};

struct Tf32 : TensorCore {
    using TensorCore::TensorCore;

    DEVICE static T rounded(T x) { return __uint_as_float(to_tf32(x) & ~0x1fffu); }

    template <class Right>
    DEVICE void add(T (&sums)[4], Right right) const {
        const Terms<T> terms = right(quad(), within_quad());
        const auto bits = [](const Terms<T>& of, int k) { return __float_as_uint(of.at[k]); };
#pragma unroll
        for (int k = 0; k < 4; k += 2) {
            const unsigned rows[4] = {bits(upper, k), bits(lower, k), bits(upper, k + 1), bits(lower, k + 1)};
            multiply_tf32(sums, rows, bits(terms, k), bits(terms, k + 1));
        }
    }
};

struct Bfloat16 : TensorCore {
    using TensorCore::TensorCore;

    DEVICE static T rounded(T x) { return __uint_as_float(to_bfloat16_pair(0, x)); }

    template <class Right>
    DEVICE void add(T (&sums)[4], Right right) const {
        const Terms<T> terms = right(quad(), within_quad());
        const auto pair = [](const Terms<T>& of, int k) { return to_bfloat16_pair(of.at[k], of.at[k + 1]); };
        const unsigned rows[4] = {pair(upper, 0), pair(lower, 0), pair(upper, 2), pair(lower, 2)};
        multiply_bfloat16(sums, rows, pair(terms, 0), pair(terms, 2));
    }
};
#endif
