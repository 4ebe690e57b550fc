// The products of resident loops. Each block of an ensemble keeps some columns of the weights in shared memory.
#pragma once
#include "loops.cuh"
#include "units.cuh"

// A left operand in memory that the block may read. Its first sequence starts at `first`, and `count` have this step.
template <class Unit>
struct PlainOperand {
    const typename Unit::T* first;
    i64 pitch;
    int count;

    // Calls `take(span, unit)` for every STEP-th span of the DEPTH terms from `offset` on.
    template <int DEPTH, int STEP, class Take>
    DEVICE void for_each_span(int offset, int first_span, Take take) const {
#pragma unroll Unit::SPANS_AT_ONCE
        for (int turn = 0; turn < divided_up(DEPTH, STEP * SPAN); ++turn) {
            const int span = first_span + turn * STEP;
            if (DEPTH % (STEP * SPAN) && span * SPAN >= DEPTH) break;
            take(span, Unit([&](int row, int quarter) {
                const auto read = [&](int k) { return first[row * pitch + offset + k]; };
                return rounded_terms<Unit>(span * SPAN + 4 * quarter, row < count ? DEPTH : 0, read);
            }));
        }
    }
};

#ifdef HAS_TENSOR_CORES
// Passes a left operand of SIZE elements from the blocks that compute it to all the others, with no barrier.
//
// Rounding leaves an element's last bits free, and they say which step it is from. So a reader waits for the elements
// themselves. There are two copies, which steps use in turn: no block may get two steps ahead of another.
// A sequence's steps are consecutive, so a word is from this step, from two steps before, or still zero.
template <class Unit, int SIZE, bool IS_ALIGNED>
struct Mailbox {
    static constexpr int WORDS = (int)divided_up(SIZE, SPAN) * SPAN * SEQUENCES;
    static constexpr unsigned STAMP_BITS = 3;
    unsigned* words;
    unsigned stamp;
    int count;

    DEVICE Mailbox(unsigned* memory, int counter, int count)
        : words(memory + counter % 2 * WORDS), stamp(1 + counter / 2 % 2), count(count) {}

    // The ensemble must meet afterwards.
    DEVICE static void empty(unsigned* memory) {
        for (int n = blockIdx.x * BLOCK + threadIdx.x; n < 2 * WORDS; n += gridDim.x * BLOCK) memory[n] = 0;
    }

    // A warp's loads are then contiguous.
    DEVICE unsigned* place(int row, unsigned element) const {
        return words + (element / SPAN * SEQUENCES + row) * SPAN + element % SPAN;
    }

    DEVICE void post(int row, int element, float value) const {
        publish(place(row, element), __float_as_uint(Unit::rounded(value)) | stamp);
    }

    // Four terms from `first + later` on, as they are now.
    // `later` is whole spans. Those that do not exist are zeros with this step's stamp.
    DEVICE void look(unsigned (&found)[4], int row, int first, int later, int end) const {
#pragma unroll
        for (int n = 0; n < 4; ++n) found[n] = stamp;
        if (row >= count) return;
        if (IS_ALIGNED && first + later < end) peek(found, place(row, first) + later * SEQUENCES);
#pragma unroll
        for (int n = 0; n < 4 && !IS_ALIGNED; ++n)
            if (first + later + n < end) peek(found[n], place(row, first + n) + later * SEQUENCES);
    }

    // Looks at COUNT quarters, alternately of this lane's two rows, until all have come.
    template <int COUNT>
    DEVICE void receive(unsigned (&found)[COUNT][4], int first, int spacing, int end) const {
        while (true) {
            unsigned differences = 0;
#pragma unroll
            for (int n = 0; n < COUNT; ++n) look(found[n], quad() + n % 2 * 8, first, n / 2 * spacing, end);
#pragma unroll
            for (int n = 0; n < 4 * COUNT; ++n) {
                found[n / 4][n % 4] ^= stamp;
                differences |= found[n / 4][n % 4];
            }
            if (!(differences & STAMP_BITS)) return;
            let_others_run();
        }
    }

    template <int DEPTH, int STEP, class Take>
    DEVICE void for_each_span(int offset, int first_span, Take take) const {
        constexpr int TURNS = (int)divided_up(DEPTH, STEP * SPAN);
        constexpr int AT_ONCE = (int)divided_up(TURNS, divided_up(TURNS, Unit::SPANS_AT_ONCE));
        const int first = offset + first_span * SPAN + 4 * within_quad();
        const int end = offset + DEPTH;
        if (AT_ONCE > 2) {  // Looking at so much again and again would delay the posts.
            unsigned found[1][4];
            receive(found, first, 0, end);
        }
#pragma unroll 1
        for (int turn = 0; turn < TURNS; turn += AT_ONCE) {
            unsigned found[2 * AT_ONCE][4];
            receive(found, first + turn * STEP * SPAN, STEP * SPAN, end);
            __syncwarp();
#pragma unroll
            for (int n = 0; n < AT_ONCE; ++n) {
                const int span = first_span + (turn + n) * STEP;
                if (DEPTH % (AT_ONCE * STEP * SPAN) && span * SPAN >= DEPTH) break;
                take(span, Unit([&](int row, int) {
                    const unsigned(&bits)[4] = found[2 * n + row / 8];
                    return Terms<float>{
                        __uint_as_float(bits[0]), __uint_as_float(bits[1]), __uint_as_float(bits[2]), __uint_as_float(bits[3])};
                }));
            }
        }
    }
};
#endif

// The result's columns are in GROUPS of PERIOD, and a block has SHARE of each group, in tiles of 8.
// A sequence has LINES rows of the left operand. A warp takes one of them, AT_ONCE tiles, and one of PARTS of the depth.
template <class Unit, int DEPTH, int GROUPS, int PERIOD, int SHARE, int LINES, int AT_ONCE, int PARTS>
struct KeptProduct {
    using T = typename Unit::T;
    static constexpr int COLUMNS = GROUPS * SHARE;
    static constexpr int TILES = COLUMNS / 8;
    static constexpr int QUARTERS = 4 * (int)divided_up(DEPTH, SPAN);

    // The weights are rounded here, once for all steps.
    DEVICE static void load(Matrix<const T> weights, Terms<T>* kept) {
        const bool is_deep = weights.row_stride == 1;
#pragma unroll 4
        for (int n = threadIdx.x; n < QUARTERS * COLUMNS; n += BLOCK) {
            const int own = is_deep ? n / QUARTERS : n % COLUMNS;
            const int quarter = is_deep ? n % QUARTERS : n / COLUMNS;
            const int within_group = blockIdx.x * SHARE + own % SHARE;
            const auto read = [&](int k) { return weights(k, own / SHARE * PERIOD + within_group); };
            kept[quarter / 4 * 4 * COLUMNS + place_of(own, quarter % 4)] =
                rounded_terms<Unit>(4 * quarter, within_group < PERIOD ? DEPTH : 0, read);
        }
    }

    // Leaves the sums of each part and line side by side, in a row of `partial` for each sequence.
    template <class Operand>
    DEVICE static void multiply(
        Operand left, int offset, int line_stride, const Terms<T>* kept, T* partial, int partial_pitch, int first_warp) {
        constexpr int CHUNKS = (int)divided_up(TILES, AT_ONCE);
        if (blockIdx.x * SHARE >= PERIOD || !left.count) return;
#pragma unroll 1
        for (unsigned job = (threadIdx.x / WARP + WARPS - first_warp) % WARPS; job < PARTS * CHUNKS * LINES; job += WARPS) {
            const int part = job % PARTS;
            const int tile = job / PARTS % CHUNKS * AT_ONCE;
            const int line = job / PARTS / CHUNKS % LINES;
            const auto has = [&](int n) { return TILES % AT_ONCE == 0 || tile + n < TILES; };
            T sums[AT_ONCE][4] = {};
            left.template for_each_span<DEPTH, PARTS>(offset + line * line_stride, part, [&](int span, const Unit& unit) INLINED {
#pragma unroll
                for (int n = 0; n < AT_ONCE; ++n)
                    if (has(n)) unit.add(sums[n], lines_at(kept + 4 * (span * COLUMNS + 8 * (tile + n))));
            });
#pragma unroll
            for (int n = 0; n < AT_ONCE; ++n)
                if (has(n))
                    for_each_sum(sums[n], [&](int row, int column, T sum) {
                        partial[row * partial_pitch + (part * LINES + line) * COLUMNS + 8 * (tile + n) + column] = sum;
                    });
        }
    }
};
