// The rows of a sequence's steps, for kernels that run a whole loop. They are worked out, since a table would cost a load.
#pragma once
#include "fused.cuh"

// Where the steps of some sequences start, around the step at `time`. The longest sequence has `count` steps.
struct Clock {
    const i64* starts;
    int count, time;

    DEVICE i64 start(int offset) const { return read_constant(starts + least(larger(time + offset, 0), count)); }

    // In a buffer that keeps `depth` steps, which is never less than the offset.
    DEVICE int slot(int offset, int depth) const { return (unsigned)(time + offset + 2 * depth) % depth; }
};

// The sequence that a thread works on. One beyond the batch has no steps.
struct Seat {
    i64 rank, owner;
    int length;

    DEVICE Seat(const RankedSequences<u8>& sequences, i64 rank) : rank(rank) {
        owner = rank < sequences.batch ? sequences.owners[rank] : 0;
        length = rank < sequences.batch ? (int)sequences.lengths[rank] : 0;
    }

    DEVICE bool has(const Clock& clock, int offset) const { return (unsigned)(clock.time + offset) < (unsigned)length; }

    // It is -1 if the sequence has no such step.
    template <class AnyClock>
    DEVICE i64 row(const AnyClock& clock, int offset) const {
        const i64 start = clock.start(offset);
        return has(clock, offset) ? start + rank : -1;
    }
};
