// The threads of a launch, as coroutines. Each runs until it must wait, and then a random ready one goes on, so a
// missing barrier shows as a wrong result, and a barrier that not all threads reach as a deadlock.
#pragma once

struct Index {
    unsigned x, y;
};

struct Post {
    unsigned words[6];
};

struct Thread {
    Index thread_index, block_size, block_index, grid;
    char* shared;
    Post* posts;  // Its warp's. There are two sets, so that a lane may post again while others still read.
    int turn;

    void* post() const { return posts[32 * turn + thread_index.x % 32].words; }
};

extern Thread* running;

int meet_block(int vote);
const Post* meet_warp();
// For a thread that polls memory: it goes on only after some other has noted progress.
void let_others_run();
void note_progress();

// A thread's writes that take effect only when it asks.
void write_later(void* target, const void* value, unsigned size);
void write_now();

void wait_for(const unsigned long long* counter, unsigned long long target);
