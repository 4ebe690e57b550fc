// Stands in for Plait's hardware.cuh and for CUDA's built-in names, so that a C++ compiler can build the kernels.
// The matrix instructions follow the fragment layouts of the PTX manual, and round as the card does.
#pragma once
#include "threads.h"

#define DEVICE inline
#define INLINED
#define KERNEL(BLOCKS) extern "C" __attribute__((visibility("default"))) void
#define threadIdx (running->thread_index)
#define blockIdx (running->block_index)
#define blockDim (running->block_size)
#define gridDim (running->grid)

// Reading <math.h> would take longer than compiling a kernel.
#define memcpy __builtin_memcpy
#define memset __builtin_memset
#define FROM_C(name)                                                                    \
    template <class... Rest>                                                            \
    float name(float x, Rest... rest) { return __builtin_##name##f(x, rest...); }       \
    template <class... Rest>                                                            \
    double name(double x, Rest... rest) { return __builtin_##name(x, rest...); }
FROM_C(fma) FROM_C(fmod) FROM_C(fabs) FROM_C(floor) FROM_C(sqrt) FROM_C(pow) FROM_C(exp) FROM_C(expm1) FROM_C(log) FROM_C(log1p)
FROM_C(sin) FROM_C(cos) FROM_C(tan) FROM_C(asin) FROM_C(acos) FROM_C(atan)
FROM_C(sinh) FROM_C(cosh) FROM_C(tanh) FROM_C(asinh) FROM_C(atanh)

template <class To, class From>
To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline int __syncthreads_or(int vote) { return meet_block(vote); }
inline void __syncthreads() { meet_block(0); }
inline char* shared_memory() { return running->shared; }
inline void __syncwarp() { meet_warp(); }
inline long long read_constant(const long long* place) { return *place; }
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

template <class T>
T* in_global_memory(long long address) {
    return (T*)address;
}

// It reads at once, so that a bad address shows, and writes as late as it may.
template <class T>
void start_copy(T* target, const T* source) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
    const T value = *source;
    *target = value;  // So that a misaligned one traps.
    memset(target, 0xff, sizeof value);
    write_later(target, &value, sizeof value);
}

inline void finish_copies() { write_now(); }

// A card has it for just these types.
inline void atomicAdd(int* place, int value) { *place = (unsigned)*place + value; }
inline void atomicAdd(unsigned long long* place, unsigned long long value) { *place += value; }
inline void atomicAdd(float* place, float value) { *place += value; }
inline void atomicAdd(double* place, double value) { *place += value; }

inline unsigned lanes_where(bool vote) {
    *(unsigned*)running->post() = vote;
    const Post* const lanes = meet_warp();
    unsigned votes = 0;
    for (int lane = 0; lane < 32; ++lane) votes |= lanes[lane].words[0] << lane;
    return votes;
}

template <class T>
T from_lane(T value, int bits) {
    memcpy(running->post(), &value, sizeof value);
    memcpy(&value, meet_warp()[(threadIdx.x % 32) ^ bits].words, sizeof value);
    return value;
}

inline void arrive_and_wait(unsigned long long* counter, unsigned long long target) {
    ++*counter;
    wait_for(counter, target);
}

#if ARCHITECTURE >= 80
inline void publish(unsigned* place, unsigned word) {
    *place = word;
    note_progress();
}

inline void peek(unsigned& word, const unsigned* place) { word = *place; }

inline void peek(unsigned (&words)[4], const unsigned* place) {
    struct alignas(16) Vector {
        unsigned at[4];
    };
    for (int n = 0; n < 4; ++n) words[n] = ((const Vector*)place)->at[n];
}

inline unsigned to_tf32(float x) { return x != x ? 0x7fffffff : same_bits<unsigned>(x) + 0x1000; }

inline unsigned to_bfloat16(float x) {
    const unsigned bits = same_bits<unsigned>(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline unsigned to_bfloat16_pair(float low, float high) { return to_bfloat16(high) << 16 | to_bfloat16(low); }

// A register holds PACKED terms. Of the left operand, lane 4 g + q has row g in registers 0 and 2 and row g + 8 in 1 and
// 3; of the right, column g. Registers 0 and 1 of the left and 0 of the right have the terms from PACKED q, and the
// others those from 4 PACKED further on.
template <int PACKED>
void multiply_fragments(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const unsigned own[6] = {a[0], a[1], a[2], a[3], b0, b1};
    memcpy(running->post(), own, sizeof own);
    const Post* const lanes = meet_warp();
    const auto term = [](unsigned bits, int k) { return same_bits<float>(PACKED == 1 ? bits & ~0x1fffu : bits >> 16 * (k % 2) << 16); };
    for (int n = 0; n < 4; ++n) {
        const int g = threadIdx.x % 32 / 4;
        const int column = threadIdx.x % 4 * 2 + n % 2;
        for (int k = 0; k < 8 * PACKED; ++k) {
            const int q = k / PACKED % 4;
            const int half = k / PACKED / 4;
            sums[n] += term(lanes[4 * g + q].words[n / 2 + 2 * half], k) * term(lanes[4 * column + q].words[4 + half], k);
        }
    }
}

#define multiply_tf32 multiply_fragments<1>
#define multiply_bfloat16 multiply_fragments<2>
#define HAS_TENSOR_CORES
#endif
