// Everything that only a GPU can do. The other headers are plain C++ over these functions, so a
// host version of this one file runs any generated kernel on a CPU.
#pragma once

#define ROWJIT_DEVICE __device__ __forceinline__

namespace rowjit::device {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using i32 = int;
using i64 = long long;
using u64 = unsigned long long;

namespace ptx {

// Position

ROWJIT_DEVICE u32 thread_index() { return threadIdx.x; }
ROWJIT_DEVICE u32 block_index() { return blockIdx.x; }
ROWJIT_DEVICE u32 part_index() { return blockIdx.y; }
ROWJIT_DEVICE u32 part_count() { return gridDim.y; }

// Arithmetic

ROWJIT_DEVICE float as_float(u32 bits) { return __uint_as_float(bits); }
ROWJIT_DEVICE u32 as_bits(float value) { return __float_as_uint(value); }
ROWJIT_DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
ROWJIT_DEVICE u32 count_bits(u32 word) { return __popc(word); }
ROWJIT_DEVICE u32 bit_width(u32 word) { return 32 - __clz(word); }
ROWJIT_DEVICE u32 lowest_bit(u32 word) { return __ffs(word) - 1; }
ROWJIT_DEVICE float rsqrt(float x) { return rsqrtf(x); }
ROWJIT_DEVICE float multiply_unfused(float a, float b) { return __fmul_rn(a, b); }

// The low word of the pair, once that is shifted down by `bits` modulo 32.
ROWJIT_DEVICE u32 shift_pair(u32 low, u32 high, u32 bits) {
  return __funnelshift_r(low, high, bits);
}

// Within two units in the last place. Unlike the exact one, it has no branch.
ROWJIT_DEVICE float sqrt(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Its error is absolute, about 2^-22, and so large beside the logarithm of a number near 1.
ROWJIT_DEVICE float log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Within two units in the last place. Results below the smallest normal number become zero.
ROWJIT_DEVICE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

ROWJIT_DEVICE float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Unlike fmaxf and fminf, these give NaN if either operand is NaN.
ROWJIT_DEVICE float max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

ROWJIT_DEVICE float min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Conversion

ROWJIT_DEVICE u32 pack_bf16(float low, float high) {
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

ROWJIT_DEVICE u32 pack_f16(float low, float high) {
  u32 word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

ROWJIT_DEVICE float unpack_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Whether the three functions for 8-bit floats may be called.
constexpr bool converts_fp8 = __CUDA_ARCH__ >= 890;

// Each of these gives two bytes, and saturates.

ROWJIT_DEVICE u32 pack_e4m3(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

ROWJIT_DEVICE u32 pack_e5m2(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

ROWJIT_DEVICE u32 pack_i8(float low, float high) {
  u32 pair;
  asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;"
      : "=r"(pair)
      : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
  return pair;
}

// Two bytes to two f16.
ROWJIT_DEVICE u32 widen_e4m3(u16 pair) {
  u32 word;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(pair));
  return word;
}

// Drops the fraction and saturates.
ROWJIT_DEVICE i64 to_integer(float x) { return x != x ? 0 : __float2ll_rz(x); }

// Memory

// Reads 1, 2 or 4 words that no thread of this kernel writes, so the load may pass earlier stores.
// Without volatile, the compiler hoists it out of the test that keeps it within the tensor.
template <u32 Count>
ROWJIT_DEVICE void load_unchanging(u32* words, const void* source) {
  if constexpr (Count == 4) {
    asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(source));
  } else if constexpr (Count == 2) {
    asm volatile("ld.global.nc.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "l"(source));
  } else {
    asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(words[0]) : "l"(source));
  }
}

// The same for one or two bytes.
template <u32 Bytes>
ROWJIT_DEVICE u32 load_unchanging_part(const void* source) {
  u32 word;
  if constexpr (Bytes == 2) {
    asm volatile("ld.global.nc.u16 %0, [%1];" : "=r"(word) : "l"(source));
  } else {
    asm volatile("ld.global.nc.u8 %0, [%1];" : "=r"(word) : "l"(source));
  }
  return word;
}

// Writes 2 or 4 words of global memory. The compiler may split a plain store into single words.
template <u32 Count>
ROWJIT_DEVICE void store_whole(void* destination, const u32* words) {
  if constexpr (Count == 4) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(destination), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  } else {
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(destination), "r"(words[0]), "r"(words[1])
                 : "memory");
  }
}

ROWJIT_DEVICE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

// Reads an aligned T, of which so many bytes at the start are not wanted. Those still lie in the
// same allocation.
template <class T>
ROWJIT_DEVICE T load_partly(const T* source, u32 /*unwanted*/) {
  return *source;
}

// Starts to copy the bytes from `begin` to `end` of an aligned 8 or 16 into shared memory, and may
// spoil the others there. It too reads those before `begin`.
template <u32 Bytes>
ROWJIT_DEVICE void start_copy(void* destination, const void* source, u32 /*begin*/, u32 end) {
  const u32 address = shared_address(destination);
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source),
                 "r"(end)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(address), "l"(source),
                 "r"(end)
                 : "memory");
  }
}

// Those of the calling thread.
ROWJIT_DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Asks L2 for `bytes` bytes, from Hopper on. That count and the address must be multiples of 16.
ROWJIT_DEVICE void prefetch(const void* source, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}

ROWJIT_DEVICE void prefetch_line(const void* source) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
}

// Steering the compiler

// The same word, in a way that the compiler cannot see through: grids are always one block deep.
ROWJIT_DEVICE u32 disguise(u32 word) { return word * gridDim.z; }

// Has `word` worked out here, and not where it is used.
ROWJIT_DEVICE void settle(u32& word) { asm volatile("" : "+r"(word)); }

// Keeps ptxas from moving instructions across this point. It moves them past barriers, but not past
// a profiler event. That does nothing unless a profiler counts it, but an SM takes them one by one:
// a few for each warp slow a kernel down by a tenth if its rows are in L2.
ROWJIT_DEVICE void scheduling_fence() { asm volatile("pmevent 0;" ::: "memory"); }

// Holds up the next fence until `word` is known. The test is there for the wait that it causes.
ROWJIT_DEVICE void demand(u32 word) {
  if (word == gridDim.z) scheduling_fence();
}

// Goes on only once `value` has arrived from memory.
ROWJIT_DEVICE void await(float value) {
  demand(as_bits(value));
  scheduling_fence();
}

// Grid

// Under dependent launch a kernel starts early, so it must call this before it touches any tensor.
// It then lets the next kernel start early too. Only a fence keeps load_unchanging behind it.
ROWJIT_DEVICE void follow_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Warp

// Every lane of the warp must take part in a shuffle.
ROWJIT_DEVICE u32 shuffle_xor(u32 word, u32 lane_mask) {
  return __shfl_xor_sync(0xffffffff, word, lane_mask);
}

// The word of the lane after the caller's, and of the lane before it.
ROWJIT_DEVICE u32 shuffle_down(u32 word) { return __shfl_down_sync(0xffffffff, word, 1); }
ROWJIT_DEVICE u32 shuffle_up(u32 word) { return __shfl_up_sync(0xffffffff, word, 1); }

// The word held by the first lane of the caller's group of `lanes` lanes.
ROWJIT_DEVICE u32 shuffle_first(u32 word, u32 lanes) {
  return __shfl_sync(0xffffffff, word, 0, lanes);
}

ROWJIT_DEVICE void warp_barrier() { __syncwarp(); }

ROWJIT_DEVICE u32 ballot(bool holds) { return __ballot_sync(0xffffffff, holds); }
ROWJIT_DEVICE u32 warp_sum(u32 word) { return __reduce_add_sync(0xffffffff, word); }
ROWJIT_DEVICE u32 warp_max(u32 word) { return __reduce_max_sync(0xffffffff, word); }

// Block

// The block's one instance of T in shared memory, uninitialized.
template <class T>
ROWJIT_DEVICE T& shared() {
  __shared__ T instance;
  return instance;
}

// The shared memory whose size the launch gives, uninitialized and at a 16-byte boundary.
ROWJIT_DEVICE void* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char memory[];
  return memory;
}

ROWJIT_DEVICE void block_barrier() { __syncthreads(); }

// For words in shared memory that other threads update too. A warp adds its ones in a single step,
// even to the same count.
ROWJIT_DEVICE void count_shared(u32& count) { atomicAdd(&count, 1); }
ROWJIT_DEVICE u32 add_shared(u32& count, u32 more) { return atomicAdd(&count, more); }
ROWJIT_DEVICE void raise_shared(u32& word, u32 least) { atomicMax(&word, least); }

// Cluster, from Hopper on

// The arrival orders no memory access; mbarrier_init brings the one fence that is needed.
ROWJIT_DEVICE void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

ROWJIT_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// Unlike those two, this orders all accesses to memory, as a block's barrier does.
ROWJIT_DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

// Where the caller's shared `pointer` lies in block `rank` of the cluster.
ROWJIT_DEVICE u32 peer_address(const void* pointer, u32 rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// The same as a pointer, for plain loads and stores. Two cluster barriers must enclose them.
template <class T>
ROWJIT_DEVICE T* in_peer(T* pointer, u32 rank) {
  T* remote;
  asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(pointer), "r"(rank));
  return remote;
}

// Sets up `barrier` to open once for each call of mbarrier_expect.
ROWJIT_DEVICE void mbarrier_init(u64& barrier) {
  asm volatile(
      "mbarrier.init.shared::cta.b64 [%0], 1;\n"
      "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(&barrier))
      : "memory");
}

// Has `barrier` open once `bytes` bytes have come through store_to_peer, before this call or after.
ROWJIT_DEVICE void mbarrier_expect(u64& barrier, u32 bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
      "r"(bytes)
      : "memory");
}

// Waits for the opening that has `earlier_openings` before it. The words that it counted came from
// other blocks, so only an acquire at the cluster's scope makes them visible.
ROWJIT_DEVICE void mbarrier_wait(u64& barrier, u32 earlier_openings) {
  u32 open;
  do {
    asm volatile(
        "{\n"
        ".reg .pred open;\n"
        "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 open, [%1], %2;\n"
        "selp.u32 %0, 1, 0, open;\n"
        "}"
        : "=r"(open)
        : "r"(shared_address(&barrier)), "r"(earlier_openings % 2)
        : "memory");
  } while (open == 0);
}

// Writes `word` to block `rank`'s copy of `slot`, and counts it on that block's copy of `barrier`.
ROWJIT_DEVICE void store_to_peer(u32 rank, u32& slot, u32 word, u64& barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(
          peer_address(&slot, rank)),
      "r"(word), "r"(peer_address(&barrier, rank))
      : "memory");
}

}  // namespace ptx
}  // namespace rowjit::device
