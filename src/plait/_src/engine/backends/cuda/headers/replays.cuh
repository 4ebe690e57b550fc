// Support for a loop that is a graph of steps.
#pragma once
#include "launch.cuh"

// Where the loop has got to. A turn for each of its tasks follows.
struct Progress {
    i64 counter;
    int has_stopped;
};

struct Turn {
    i64 lag;
    Rows rows;
};

// The rows of a task that has `done` so many steps. There are none outside the axis.
DEVICE Rows rows_after(const ReplayedSteps<u8>& given, i64 done) {
    const i64 time = given.direction > 0 ? done : given.longest - 1 - done;
    return done >= 0 && done < given.longest ? Rows{given.starts[time], given.starts[time + 1]} : Rows{0, 0};
}

// Starts one step. A skipped step leaves `going` false, so a loop that has stopped stays so.
DEVICE void advance(const ReplayedSteps<u8> given, Progress* progress) {
    const i64 counter = progress->counter;
    const bool stops = given.going && have_all_ended(given.going, rows_after(given, counter - 1 - given.longest_lag));
    Turn* const turns = (Turn*)(progress + 1);
    for (i64 task = threadIdx.x; task < given.tasks; task += BLOCK)
        turns[task].rows = stops ? Rows{0, 0} : rows_after(given, counter - turns[task].lag);
    __syncthreads();
    if (threadIdx.x == 0) *progress = {counter + 1, stops};
}
