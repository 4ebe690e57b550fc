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

// Whether there are rows, and none of their sequences goes on. The whole block must call it.
DEVICE bool have_all_ended(const u8* going, Rows rows) {
    bool is_going = false;
    for (i64 row = rows.begin + threadIdx.x; row < rows.end; row += BLOCK) is_going |= going[row] != 0;
    return !__syncthreads_or(is_going) && rows.count() > 0;
}

// Where a loop that is a graph has got to. A turn for each of its tasks follows.
struct Progress {
    i64 counter;
    int has_stopped;
};

struct Turn {
    i64 lag;
    Rows rows;
};

// Starts one step of a loop that is a graph. A skipped step leaves `going` false, so a loop that has stopped stays so.
DEVICE void advance(const ReplayedSteps<u8> given, Progress* progress) {
    const Steps steps{given.starts, given.longest, (int)given.direction};
    const i64 counter = progress->counter;
    const bool stops = given.going && have_all_ended(given.going, steps.rows(counter - 1, given.longest_lag));
    Turn* const turns = (Turn*)(progress + 1);
    for (i64 task = threadIdx.x; task < given.tasks; task += BLOCK)
        turns[task].rows = stops ? Rows{0, 0} : steps.rows(counter, turns[task].lag);
    __syncthreads();
    if (threadIdx.x == 0) *progress = {counter + 1, stops};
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

// If the loop may stop, a step must end with a meeting. All of an ensemble's blocks then see the same, and stop together.
template <int DIRECTION, int LONGEST_LAG, bool MAY_STOP, class Step>
DEVICE void run_ensembles(const ResidentSteps<u8> given, Step step) {
    unsigned long long* const barrier = (unsigned long long*)given.barriers + blockIdx.y * COUNTER_SPACING;
    Ensemble ensemble{barrier, 0, {given.starts, 0, DIRECTION}, 0};
    for (i64 first = blockIdx.y * SEQUENCES; first < given.batch; first += gridDim.y * SEQUENCES) {
        ensemble.first_rank = first, ensemble.steps.count = given.lengths[first];
        for (i64 counter = 0; counter < ensemble.steps.count + LONGEST_LAG; ++counter) {
            step(ensemble, counter);
            if (MAY_STOP && have_all_ended(given.going, ensemble.rows(counter, LONGEST_LAG))) break;
        }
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
