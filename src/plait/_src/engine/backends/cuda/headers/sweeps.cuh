// Support for sweeps. A block is one warp, which takes a slice of a state through all its steps.
#pragma once
#include "steps.cuh"

// Each of COUNT vectors has an element from every lane. Calls `take(n, total)` in one lane for each vector.
// Where there are few vectors, several lanes share each.
template <int COUNT, int LANES, class T, class Read, class Combine, class Take>
DEVICE void fold(T identity, Read read, Combine combine, Take take) {
    constexpr int ELEMENTS = WARP / LANES;
    __syncwarp();
#pragma unroll 2
    for (int first = 0; first < COUNT; first += WARP / LANES) {
        const int n = first + threadIdx.x / LANES, part = threadIdx.x % LANES;
        T totals[2] = {identity, identity};
        // Each vector starts at another element, so that the lanes use different banks.
#pragma unroll
        for (int k = 0; k < ELEMENTS; ++k)
            totals[k % 2] = combine(totals[k % 2], read(least(n, COUNT - 1), part * ELEMENTS + (k + n) % ELEMENTS));
        const T total = across<LANES>(combine(totals[0], totals[1]), combine);
        if (n < COUNT && part == 0) take(n, total);
    }
    __syncwarp();
}
