// Support for loops. In a resident loop, the blocks along the grid's first axis form an ensemble. It takes 16 sequences
// from their first step to their last, and each of its blocks keeps some columns of every product's weights.
#pragma once
#include "fused.cuh"
#include "units.cuh"

constexpr int SEQUENCES = 16, COUNTER_SPACING = 16;

struct Steps {
    const i64* starts;
    i64 count;
    int direction;

    // The rows of a task that is `lag` steps behind the loop's counter. There are none outside the axis.
    DEVICE Rows rows(i64 counter, i64 lag) const {
        const i64 done = counter - lag, time = direction > 0 ? done : count - 1 - done;
        return done >= 0 && done < count ? Rows{starts[time], starts[time + 1]} : Rows{0, 0};
    }
};

// Starts one step of a loop that is a graph. The words are the counter and the axis, then each task's lag and rows.
DEVICE void advance(Words words, Rows) {
    i64* const state = (i64*)words.at;
    const Steps steps{(const i64*)state[1], state[2], (int)state[3]};
    for (i64 task = threadIdx.x; task < state[4]; task += BLOCK) {
        i64* const own = state + 5 + 3 * task;
        const Rows rows = steps.rows(state[0], own[0]);
        own[1] = rows.begin, own[2] = rows.end;
    }
    __syncthreads();
    if (threadIdx.x == 0) ++state[0];
}

struct Ensemble {
    unsigned long long *counter, arrivals;
    Steps steps;
    i64 first_rank;

    // Only blocks that share sequences wait for each other. The launch guarantees that they are all running.
    DEVICE void meet() {
        __syncthreads();
        if (gridDim.x == 1) return;
        arrivals += gridDim.x;
        if (threadIdx.x == 0) arrive_and_wait(counter, arrivals);
        __syncthreads();
    }

    DEVICE Rows rows(i64 counter, i64 lag) const {
        const Rows all = steps.rows(counter, lag);
        const i64 begin = least(all.begin + first_rank, all.end);
        return {begin, least(begin + SEQUENCES, all.end)};
    }

    // A sequence has the same team in every kernel, so kernels that follow each other need only the block's barrier.
    template <int SIZE, class Body>
    DEVICE void for_each_row(Rows rows, Body body) const {
        const int first = blockIdx.x * (BLOCK / SIZE), own = first + threadIdx.x / SIZE;
        if (first >= rows.count()) return;
        const bool active = own < rows.count();
        const int slot = blockIdx.y * SEQUENCES + own;
        body(Team{rows.begin + (active ? own : first), slot, (int)(threadIdx.x % SIZE), SIZE, active});
    }
};

// The words are the steps' starts, the lengths from the longest down, their number, and the ensembles' counters.
template <int DIRECTION, int LONGEST_LAG, class Step>
DEVICE void run_ensembles(Words words, Step step) {
    const i64 *const starts = words.pointer<const i64>(), *const lengths = words.pointer<const i64>();
    const i64 batch = words.next();
    Ensemble ensemble{words.pointer<unsigned long long>() + blockIdx.y * COUNTER_SPACING, 0, {starts, 0, DIRECTION}, 0};
    for (i64 first = blockIdx.y * SEQUENCES; first < batch; first += gridDim.y * SEQUENCES) {
        ensemble.first_rank = first, ensemble.steps.count = lengths[first];
        for (i64 counter = 0; counter < ensemble.steps.count + LONGEST_LAG; ++counter) step(ensemble, counter);
    }
}

// A block's columns of one product, in TILES of 8.
template <class Unit, int DEPTH, int WIDTH, int TILES>
struct KeptProduct {
    using T = typename Unit::T;
    static constexpr int PITCH = pitch_for(DEPTH), AT_ONCE = TILES < 8 ? TILES : 8, SUMS_PITCH = 8 * AT_ONCE + 8;
    static constexpr int SPANS = (int)divided_up(DEPTH, Unit::DEPTH);

    DEVICE static void load(const DenseProduct<T> given, T* kept) {
        const Matrix<T> weights = matrix_at(given.right, 0);
        const bool is_deep = weights.row_stride == 1;
        for (int n = threadIdx.x; n < 8 * TILES * PITCH; n += BLOCK) {
            const int own = is_deep ? n / PITCH : n % (8 * TILES), k = is_deep ? n % PITCH : n / (8 * TILES);
            const int column = blockIdx.x * 8 * TILES + own;
            kept[own * PITCH + k] = k < DEPTH && column < WIDTH ? weights(k, column) : 0;
        }
    }

    // The warps divide the depth, so that all of them are busy however few columns the block has.
    DEVICE static void multiply(const DenseProduct<T> given, Rows rows, const T* kept, T* partial) {
        if (!rows.count()) return;
        const Operands<T> operands(given, rows);
        const Matrix<T> result = operands.result, left = operands.left, addend = operands.addend;
        const i64 height = operands.height;
        const int warp = threadIdx.x / WARP, first_column = blockIdx.x * 8 * TILES;
        for (i64 top = 0; top < height; top += 16)
            for (int tile = 0; tile < TILES && first_column + 8 * tile < WIDTH; tile += AT_ONCE) {
                T sums[AT_ONCE][4] = {};
#pragma unroll 8
                for (int turn = 0; turn < divided_up(SPANS, WARPS); ++turn) {
                    const int span = turn * WARPS + warp, first = span * Unit::DEPTH;
                    if (SPANS % WARPS && span >= SPANS) break;
                    Unit unit;
                    unit.load([&](int row, int k) {
                        const bool inside = top + row < height && (DEPTH % Unit::DEPTH == 0 || first + k < DEPTH);
                        return inside ? left(top + row, first + k) : 0;
                    });
#pragma unroll
                    for (int n = 0; n < AT_ONCE; ++n)
                        if (TILES % AT_ONCE == 0 || tile + n < TILES)
                            unit.add(sums[n], kept + 8 * (tile + n) * PITCH + first, PITCH);
                }
#pragma unroll
                for (int n = 0; n < AT_ONCE; ++n)
                    for_each_sum(sums[n], [&](int row, int column, T sum) {
                        partial[(16 * warp + row) * SUMS_PITCH + 8 * n + column] = sum;
                    });
                __syncthreads();
                for (int n = threadIdx.x; n < 16 * 8 * AT_ONCE; n += BLOCK) {
                    const int row = n / (8 * AT_ONCE), own = n % (8 * AT_ONCE), column = first_column + 8 * tile + own;
                    if (top + row >= height || 8 * tile + own >= 8 * TILES || column >= WIDTH) continue;
                    T sum = addend.first ? addend(top + row, column) : 0;
#pragma unroll
                    for (int part = 0; part < WARPS; ++part) sum += partial[(16 * part + row) * SUMS_PITCH + own];
                    result(top + row, column) = sum;
                }
                __syncthreads();
            }
    }
};
