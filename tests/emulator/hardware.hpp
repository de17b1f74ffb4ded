// What the emulator does for an emulated kernel. The kernel is a shared library that finds these in
// the test program. It includes no standard header, so that it builds quickly.
#pragma once

#pragma GCC visibility push(default)
namespace rowjit::hardware {

unsigned thread_index();
unsigned block_index();
unsigned part_index();
unsigned part_count();

enum class Format { f16, bf16, e4m3, e5m2, i8 };

unsigned pack(Format format, float low, float high);
float unpack(Format format, unsigned lowest_bits);
long long to_integer(float value);

// The 32 words that the lanes of the caller's warp give. They last until its next call.
const unsigned* warp_words(unsigned word);
inline unsigned shuffle(unsigned word, unsigned source) { return warp_words(word)[source]; }

// The block's `bytes` bytes for `key`. They start as garbage.
void* shared(const void* key, unsigned long bytes);

void* dynamic_shared();

void block_barrier();
void cluster_arrive();
void cluster_wait();
void* in_peer(void* pointer, unsigned rank);
void mbarrier_init(unsigned long long& barrier);
void mbarrier_expect(unsigned long long& barrier, unsigned bytes);
void mbarrier_wait(unsigned long long& barrier, unsigned earlier_openings);
void store_to_peer(unsigned rank, unsigned& slot, unsigned word, unsigned long long& barrier);

}  // namespace rowjit::hardware
#pragma GCC visibility pop
