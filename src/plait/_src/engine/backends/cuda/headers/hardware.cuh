// Everything that is not plain C++. The tests replace this file to run kernels without a card.
#pragma once

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(256) void

DEVICE char* shared_memory() {
    extern __shared__ __align__(16) char memory[];
    return memory;
}

// The value of the lane whose number differs from ours in `bits`. The whole warp must call it.
template <class T>
DEVICE T from_lane(T value, int bits) {
    return __shfl_xor_sync(0xffffffffu, value, bits);
}

// A bit for each lane that passes true. The whole warp must call it.
DEVICE unsigned lanes_where(bool vote) { return __ballot_sync(0xffffffffu, vote); }

// For one thread of each block. With a barrier on both sides, the fences pass the whole block's writes to the others.
DEVICE void arrive_and_wait(unsigned long long* counter, unsigned long long target) {
    __threadfence();
    atomicAdd(counter, 1ull);
    while (*(volatile unsigned long long*)counter < target) {}
    __threadfence();
}

#if __CUDA_ARCH__ >= 800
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
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The same, of depth 16.
DEVICE void multiply_bfloat16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#define HAS_TENSOR_CORES
#endif
