// Support for generated kernels. A team of threads works on one row. Control flow is the same throughout a block, so
// teams of any size can use the block's barrier; one that has no row goes along without touching memory.
#pragma once
#include "arithmetic.cuh"

constexpr int EXCHANGE_BYTES = WARPS * sizeof(double);

struct Team {
    i64 row;
    int slot;  // Its row in the buffers that have one for each team.
    int member, members;
    bool active;
};

// The thread need not wait for the old value. The terms of one thread keep their order, and those of several do not.
template <class T>
DEVICE void add_atomically(T& place, T value) {
    atomicAdd(&place, value);
}

DEVICE void add_atomically(i64& place, i64 value) { atomicAdd((unsigned long long*)&place, wrapping(value)); }

DEVICE void add_atomically(u8& place, u8 value) {
    if (value) place = 1;
}

// Combines the values of each LANES neighbouring threads. The first of them gets the result.
template <int LANES, class T, class Combine>
DEVICE T across(T value, Combine combine) {
#pragma unroll
    for (int bit = 1; bit < LANES && bit < WARP; bit *= 2) value = combine(value, from_lane(value, bit));
    if (LANES > WARP) {
        T* const exchange = (T*)shared_memory();
        const int warp = threadIdx.x / WARP;
        if (threadIdx.x % WARP == 0) exchange[warp] = value;
        __syncthreads();
        if (threadIdx.x % LANES == 0)
            for (int n = 1; n < LANES / WARP; ++n) value = combine(value, exchange[warp + n]);
        __syncthreads();
    }
    return value;
}

// A team is SIZE threads of a block, in each of the blocks along the grid's second axis.
template <int SIZE>
DEVICE Team team_of_thread() {
    const int slot = blockIdx.x * (BLOCK / SIZE) + threadIdx.x / SIZE;
    return {0, slot, (int)(blockIdx.y * SIZE + threadIdx.x % SIZE), (int)(gridDim.y * SIZE), false};
}

template <int SIZE, class Body>
DEVICE void for_each_row(Rows rows, Body body) {
    Team team = team_of_thread<SIZE>();
    const int within_block = threadIdx.x / SIZE;
    for (i64 first = rows.begin + team.slot - within_block; first < rows.end; first += gridDim.x * (BLOCK / SIZE)) {
        team.active = first + within_block < rows.end;
        team.row = team.active ? first + within_block : first;
        body(team);
    }
}

// Rows that accumulate into one target all go to one team, in order, so sums need no atomics and repeat exactly.
// `members` holds where each group's rows start in it, then those rows.
template <int SIZE, class Body>
DEVICE void for_each_group(const i64* members, i64 groups, Body body) {
    for_each_row<SIZE>({0, groups}, [&](Team team) {
        const i64 end = team.active ? members[team.row + 1] : 0;
        for (i64 n = members[team.row]; __syncthreads_or(n < end); ++n) {
            team.active = n < end;
            team.row = team.active ? members[n] : 0;
            body(team);
        }
    });
}

// A scatter from all rows into one table. Each row has `count` updates, and each update has `columns` elements.
// Updates that may meet have equal keys. A key belongs to one warp along the grid's first axis, and a column to one lane
// along its second. So one thread combines all of an element's terms, in their order, and the result repeats exactly.
template <class Key, class Update>
DEVICE void scatter_rows(Rows rows, i64 count, i64 columns, Key key, Update update) {
    const unsigned owner = blockIdx.x * WARPS + threadIdx.x / WARP;
    const unsigned owners = gridDim.x * WARPS;
    const int lane = threadIdx.x % WARP;
    for (i64 first = rows.begin * count; first < rows.end * count; first += WARP) {
        const i64 own = first + lane;
        const bool is_ours = own < rows.end * count && (unsigned)key(Team{own / count}, own % count) % owners == owner;
        for (unsigned lanes = lanes_where(is_ours); lanes; lanes &= lanes - 1) {
            const i64 found = first + __ffs(lanes) - 1;
            for (i64 column = blockIdx.y * WARP + lane; column < columns; column += gridDim.y * WARP)
                update(Team{found / count}, found % count, column);
        }
    }
}
