#include "threads.h"

#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <memory>
#include <random>
#include <vector>

Thread* running;

namespace {
constexpr int BLOCK = 256;
constexpr int STACK_BYTES = 64 << 10;
constexpr int PAGE = 16 << 10;

struct Coroutine;

struct Meeting {
    std::vector<Coroutine*> waiting;
    int votes = 0;
};

// Its shared memory is full of NaNs, and ends where memory that cannot be touched begins.
struct Block {
    Meeting everyone, warps[BLOCK / 32];
    Post posts[BLOCK / 32][64];
    size_t mapped;
    char *mapping, *shared;

    explicit Block(size_t bytes) : mapped((bytes / PAGE + 2) * PAGE) {
        mapping = (char*)mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
        memset(mapping, 0xff, mapped);
        mprotect(mapping + mapped - PAGE, PAGE, PROT_NONE);
        shared = mapping + mapped - PAGE - (bytes + 15) / 16 * 16;
    }
    ~Block() { munmap(mapping, mapped); }
};

struct Write {
    void* target;
    char value[16];
    unsigned size;
};

struct Coroutine : Thread {
    std::vector<Write> pending;
    ucontext_t context;
    Block* block;
    int verdict;
    const unsigned long long* counter;
    unsigned long long target;
    char stack[STACK_BYTES];
};

std::vector<std::unique_ptr<Coroutine>> pool;
std::vector<Coroutine*> ready, polling, peeking;
bool has_progressed;
std::minstd_rand order;
ucontext_t scheduler;
size_t unfinished;
unsigned block_size;
void (*kernel)(const void*, const void*);
const void* const* parameters;

Coroutine* current() { return static_cast<Coroutine*>(running); }

// The context of a random ready thread, which becomes the running one; or the scheduler's, if there is none.
ucontext_t* next() {
    if (has_progressed && (ready.empty() || order() % 4096 == 0)) {
        ready.insert(ready.end(), peeking.begin(), peeking.end());
        peeking.clear();
        has_progressed = false;
    }
    if (ready.empty()) return &scheduler;
    std::swap(ready[order() % ready.size()], ready.back());
    running = ready.back();
    ready.pop_back();
    return &current()->context;
}

void give_way() {
    ucontext_t* const own = &current()->context;
    if (ucontext_t* const other = next(); other != own) swapcontext(own, other);
}

int meet(Meeting& meeting, size_t size, int vote) {
    meeting.votes |= vote;
    meeting.waiting.push_back(current());
    if (meeting.waiting.size() == size) {
        for (Coroutine* thread : meeting.waiting) {
            thread->verdict = meeting.votes;
            ready.push_back(thread);
        }
        meeting.waiting.clear();
        meeting.votes = 0;
    }
    give_way();
    return current()->verdict;
}

void run_thread() {
    kernel(parameters[0], parameters[1]);
    --unfinished;
    setcontext(next());
}

bool run_blocks(const std::vector<Index>& indices, Index grid, size_t shared_bytes) {
    std::vector<std::unique_ptr<Block>> blocks;
    unfinished = 0;
    polling.clear();
    peeking.clear();
    for (Index index : indices) {
        Block* const block = blocks.emplace_back(new Block(shared_bytes)).get();
        for (unsigned n = 0; n < block_size; ++n) {
            if (unfinished == pool.size()) getcontext(&pool.emplace_back(new Coroutine)->context);
            Coroutine* const thread = pool[unfinished++].get();
            static_cast<Thread&>(*thread) = {{n, 0}, {block_size, 1}, index, grid, block->shared, block->posts[n / 32], 0};
            thread->block = block;
            thread->pending.clear();
            thread->context.uc_stack.ss_sp = thread->stack;
            thread->context.uc_stack.ss_size = STACK_BYTES;
            makecontext(&thread->context, run_thread, 0);
            ready.push_back(thread);
        }
    }
    swapcontext(&scheduler, next());
    return unfinished == 0;
}
}  // namespace

int meet_block(int vote) { return meet(current()->block->everyone, block_size, vote != 0); }

const Post* meet_warp() {
    meet(current()->block->warps[running->thread_index.x / 32], 32, 0);
    running->turn ^= 1;
    return running->posts + 32 * (running->turn ^ 1);
}

void let_others_run() {
    peeking.push_back(current());
    give_way();
}

void note_progress() { has_progressed = true; }

void write_later(void* target, const void* value, unsigned size) {
    memcpy(current()->pending.emplace_back(Write{target, {}, size}).value, value, size);
}

void write_now() {
    for (const Write& write : current()->pending) memcpy(write.target, write.value, write.size);
    current()->pending.clear();
}

void wait_for(const unsigned long long* counter, unsigned long long target) {
    current()->counter = counter;
    current()->target = target;
    polling.push_back(current());
    for (size_t n = polling.size(); n--;) {
        if (*polling[n]->counter < polling[n]->target) continue;
        ready.push_back(polling[n]);
        polling.erase(polling.begin() + n);
    }
    give_way();
}

// Only a cooperative launch has its blocks running together. Returns false after a deadlock.
extern "C" bool launch(
    void* function, unsigned x, unsigned y, unsigned threads, size_t shared_bytes, const void* const* values, bool together) {
    kernel = (decltype(kernel))function;
    parameters = values;
    block_size = threads;
    order.seed(x + 7 * y + shared_bytes);
    std::vector<Index> indices;
    for (unsigned n = 0; n < x * y; ++n) indices.insert(indices.begin() + order() % (n + 1), {n % x, n / x});
    if (together) return run_blocks(indices, {x, y}, shared_bytes);
    for (Index index : indices)
        if (!run_blocks({index}, {x, y}, shared_bytes)) return false;
    return true;
}
