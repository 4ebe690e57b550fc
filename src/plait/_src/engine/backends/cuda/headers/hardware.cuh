// Everything that is not plain C++. The tests replace this file to run kernels without a card.
#pragma once

#define DEVICE __device__ __forceinline__
#define INLINED __attribute__((always_inline))
// The compiler leaves registers for so many blocks on each multiprocessor. Left to itself, it would spill to fit more.
#define KERNEL(BLOCKS) extern "C" __global__ __launch_bounds__(256, BLOCKS) void

DEVICE char* shared_memory() {
    extern __shared__ __align__(16) char memory[];
    return memory;
}

// The compiler can then move its accesses past those of shared memory.
template <class T>
DEVICE T* in_global_memory(long long address) {
    return (T*)__cvta_global_to_generic(address);
}

// Of memory that nothing writes during the launch.
DEVICE long long read_constant(const long long* place) { return __ldg(place); }

// The value of the lane whose number differs from ours in `bits`. The whole warp must call it.
template <class T>
DEVICE T from_lane(T value, int bits) {
    return __shfl_xor_sync(0xffffffffu, value, bits);
}

// A bit for each lane that passes true. The whole warp must call it.
DEVICE unsigned lanes_where(bool vote) { return __ballot_sync(0xffffffffu, vote); }

// For one thread of each block. With a barrier on both sides, it passes the whole block's writes to the others.
DEVICE void arrive_and_wait(unsigned long long* counter, unsigned long long target) {
#if __CUDA_ARCH__ >= 700
    asm volatile("red.release.gpu.add.u64 [%0], 1;" ::"l"(counter) : "memory");
    unsigned long long arrivals;
    do asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(arrivals) : "l"(counter) : "memory");
    while (arrivals < target);
#else
    __threadfence();
    atomicAdd(counter, 1ull);
    while (*(volatile unsigned long long*)counter < target) {}
    __threadfence();
#endif
}

// From global to shared memory, of 4, 8 or 16 bytes. It has arrived once the same thread has called `finish_copies`.
template <class T>
DEVICE void start_copy(T* target, const T* source) {
#if __CUDA_ARCH__ >= 800
    const unsigned place = (unsigned)__cvta_generic_to_shared(target);
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(place), "l"(source), "n"(sizeof(T)));
#else
    *target = *source;
#endif
}

DEVICE void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 800
// A word that other blocks `peek` at while it changes. It orders no other access.
DEVICE void publish(unsigned* place, unsigned word) {
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(place), "r"(word));
}

DEVICE void peek(unsigned& word, const unsigned* place) {
    asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(word) : "l"(place));
}

DEVICE void peek(unsigned (&words)[4], const unsigned* place) {
    asm volatile("ld.relaxed.gpu.global.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(place));
}

// Comes between two peeks at the same word.
DEVICE void let_others_run() {}

// The bits that the format drops may be anything.
DEVICE unsigned to_tf32(float x) {
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
}

DEVICE unsigned to_bfloat16_pair(float low, float high) {
    unsigned bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// A warp adds a 16 x 8 product of depth 8 to its sums.
DEVICE void multiply_tf32(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The same, of depth 16.
DEVICE void multiply_bfloat16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#define HAS_TENSOR_CORES
#endif
