// Support for sweeps. A block is one warp, which takes a slice of a state through all its steps.
//
// A multiprocessor answers a warp's loads in order, so one from global memory would wait for all the copies that are on
// their way. A step therefore finds what it needs in shared memory, even the starts of its rows.
#pragma once
#include "steps.cuh"

constexpr int STRETCH_STEPS = 32;
constexpr int RECENT_STARTS = 8 * STRETCH_STEPS;

// Within the stretch that a sweep has reached, or the next.
struct StretchClock : Clock {
    DEVICE static i64* recent() { return (i64*)shared_memory(); }

    // Those of the stretch that begins at `first`, if there is one.
    DEVICE static void fetch_starts(const i64* starts, int count, int first) {
        const int time = first + threadIdx.x;
        if (0 <= time && time < count) start_copy(recent() + time % RECENT_STARTS, starts + time);
    }

    DEVICE i64 start(int offset) const {
        if (offset < -STRETCH_STEPS || offset > STRETCH_STEPS) return Clock::start(offset);
        return recent()[(unsigned)(time + offset) % RECENT_STARTS];
    }
};

template <class T, int COUNT>
struct alignas(COUNT * sizeof(T) < 16 ? COUNT * sizeof(T) : 16) Neighbours {
    T at[COUNT];
};

// The warp copies COUNT elements to shared memory.
template <int COUNT, class T>
DEVICE void start_copies(T* target, const T* source) {
    using Piece = Neighbours<T, 16 / sizeof(T)>;
    constexpr int PIECES = COUNT * sizeof(T) / 16;
#pragma unroll
    for (int first = 0; first < PIECES; first += WARP)
        if (first + threadIdx.x < PIECES) start_copy((Piece*)target + first + threadIdx.x, (const Piece*)source + first + threadIdx.x);
}

// Each of COUNT vectors has an element from every lane. Calls `take(n, total)` in one lane for each `vector(n)`.
// Where there are few vectors, several LANES share each.
template <int COUNT, int LANES, class T, class Vector, class Combine, class Take>
DEVICE void fold(T identity, Vector vector, Combine combine, Take take) {
    constexpr int ELEMENTS = WARP / LANES;
    constexpr int AT_ONCE = ELEMENTS < 4 ? ELEMENTS : 4;
    constexpr int PIECES = ELEMENTS / AT_ONCE;
    __syncwarp();
#pragma unroll 2
    for (int first = 0; first < COUNT; first += WARP / LANES) {
        const unsigned n = first + threadIdx.x / LANES;
        const unsigned part = threadIdx.x % LANES;
        const auto* const pieces = (const Neighbours<T, AT_ONCE>*)vector(least<int>(n, COUNT - 1)) + part * PIECES;
        T total = identity;
#pragma unroll
        for (int k = 0; k < PIECES; ++k) {
            // Each vector starts at another piece, so that the lanes use different banks.
            const Neighbours<T, AT_ONCE> piece = pieces[(k + n) % PIECES];
            T own = piece.at[0];
#pragma unroll
            for (int j = 1; j < AT_ONCE; ++j) own = combine(own, piece.at[j]);
            total = combine(total, own);
        }
        total = across<LANES>(total, combine);
        if (n < COUNT && part == 0) take(n, total);
    }
    __syncwarp();
}
