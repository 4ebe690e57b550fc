// Support for resident loops. The blocks along the grid's first axis form an ensemble, which takes some sequences from
// their first step to their last.
#pragma once
#include "steps.cuh"

constexpr int SEQUENCES = 16;

// It begins one step before the first. It keeps the nearest starts in registers, and so loads each a step early.
template <int DIRECTION>
struct StepClock : Clock {
    static constexpr int REACH = 2;
    i64 near[2 * REACH + 1];
    int counter = -1;

    DEVICE StepClock(const i64* starts, int count) : Clock{starts, count, DIRECTION > 0 ? -1 : count} {
#pragma unroll
        for (int n = -REACH; n <= REACH; ++n) near[REACH + n] = Clock::start(n);
    }

    DEVICE i64 start(int offset) const {
        return -REACH <= offset && offset <= REACH ? near[REACH + offset] : Clock::start(offset);
    }

    // Returns whether a task that runs `lag` steps behind has another step.
    DEVICE bool advance(int lag) {
        ++counter;
        time += DIRECTION;
#pragma unroll
        for (int n = -REACH; n < REACH; ++n) near[REACH + DIRECTION * n] = near[REACH + DIRECTION * (n + 1)];
        near[REACH + DIRECTION * REACH] = Clock::start(DIRECTION * REACH);
        return counter < count + lag;
    }

    // Those of `height` sequences from a rank on. There are none outside the axis.
    DEVICE Rows rows(int offset, i64 rank, int height) const {
        const i64 end = start(offset + 1);
        const i64 begin = least(start(offset) + rank, end);
        return {begin, least(begin + height, end)};
    }
};

// Only blocks that share sequences wait for each other. The launch guarantees that they are all running.
struct Barrier {
    unsigned long long* counter;
    unsigned long long arrivals = 0;

    DEVICE explicit Barrier(void* zero) : counter((unsigned long long*)zero) {}

    DEVICE void meet() {
        __syncthreads();
        arrivals += gridDim.x;
        if (threadIdx.x == 0) arrive_and_wait(counter, arrivals);
        __syncthreads();
    }
};
