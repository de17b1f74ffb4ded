#include "emulator/machine.hpp"

#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "emulator/hardware.hpp"
#include "support/elements.hpp"

namespace rowjit::testing {
namespace {

constexpr unsigned warp_size = 32;
constexpr std::size_t stack_bytes = 64 << 10;
constexpr std::size_t most_fibers = std::size_t{16} * 1024;

constexpr unsigned long long garbage = ~0ULL;

// What an mbarrier's memory holds once it is set up.
struct Mbarrier {
  int pending_bytes;
  unsigned short is_expecting;
  unsigned short openings;
};

void update(unsigned long long& memory, int bytes, bool starts_expecting) {
  auto barrier = std::bit_cast<Mbarrier>(memory);
  barrier.pending_bytes += bytes;
  if (starts_expecting) barrier.is_expecting = 1;
  if (barrier.is_expecting != 0 && barrier.pending_bytes == 0) {
    barrier.is_expecting = 0;
    ++barrier.openings;
  }
  memory = std::bit_cast<unsigned long long>(barrier);
}

struct Warp {
  // Two sets, because a lane may start its next shuffle before another has read this one's word.
  std::array<std::array<unsigned, warp_size>, 2> words{};
  unsigned arrivals = 0;
};

struct Block {
  std::vector<Warp> warps;
  std::map<const void*, std::vector<unsigned long long>> shared{};
  unsigned arrivals = 0;
  unsigned exited = 0;
};

struct Fiber {
  ucontext_t context;
  unsigned rank;
  unsigned thread;
  std::function<bool()> can_go_on{};
  unsigned cluster_arrivals = 0;
  unsigned cluster_waits = 0;
  bool is_done = false;
};

char* stack_of(std::size_t fiber) {
  static void* const stacks = mmap(nullptr, most_fibers * stack_bytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return static_cast<char*>(stacks) + fiber * stack_bytes;
}

class Cluster {
 public:
  static inline Cluster* running = nullptr;

  Cluster(const Grid& grid, unsigned first_block, unsigned part,
          const std::function<void()>& kernel)
      : grid(grid),
        first_block(first_block),
        part(part),
        blocks(grid.cluster, Block{std::vector<Warp>(grid.threads_per_block / warp_size)}),
        kernel_(kernel),
        fibers_(std::size_t{grid.cluster} * grid.threads_per_block),
        random_(first_block) {}

  void run() {
    running = this;
    for (std::size_t i = 0; i < fibers_.size(); ++i) prepare(i);
    const unsigned warps = grid.threads_per_block / warp_size;
    until_stuck(grid.cluster, [&](unsigned rank) {
      return until_stuck(warps, [&](unsigned warp) {
        return until_stuck(warp_size, [&](unsigned lane) {
          return resume((rank * warps + warp) * warp_size + lane);
        });
      });
    });
    if (!std::ranges::all_of(fibers_, &Fiber::is_done)) throw std::runtime_error("deadlock");
  }

  void wait_until(std::function<bool()> condition) {
    if (condition()) return;
    fiber->can_go_on = std::move(condition);
    suspend();
  }

  // Counts the caller in, and waits for the rest of its round of `size` arrivals.
  void meet(unsigned& arrivals, unsigned size) {
    const unsigned everyone = (arrivals++ / size + 1) * size;
    wait_until([&arrivals, everyone] { return arrivals >= everyone; });
  }

  // Never returns: the scheduler throws in its stead.
  void fault(const char* what) {
    fault_ = what;
    suspend();
  }

  Block& block() { return blocks[fiber->rank]; }

  // Where the caller's shared `object` lies in a peer; null if the peer has not got that far.
  template <class T>
  T* in_peer(Block& peer, T& object) {
    for (auto& [key, memory] : block().shared) {
      const auto offset = reinterpret_cast<std::uintptr_t>(&object) -
                          reinterpret_cast<std::uintptr_t>(memory.data());
      if (offset < memory.size() * sizeof memory[0] && peer.shared.contains(key)) {
        return reinterpret_cast<T*>(reinterpret_cast<char*>(peer.shared[key].data()) + offset);
      }
    }
    return nullptr;
  }

  const Grid grid;
  const unsigned first_block;
  const unsigned part;
  std::vector<Block> blocks;
  unsigned arrivals = 0;
  Fiber* fiber = nullptr;

 private:
  void prepare(std::size_t index) {
    Fiber& fresh = fibers_[index];
    fresh.rank = index / grid.threads_per_block;
    fresh.thread = index % grid.threads_per_block;
    ASAN_UNPOISON_MEMORY_REGION(stack_of(index), stack_bytes);
    getcontext(&fresh.context);
    fresh.context.uc_stack = {stack_of(index), 0, stack_bytes};
    makecontext(
        &fresh.context, [] { running->fiber_main(); }, 0);
    // Otherwise AddressSanitizer forgets the stack's red zones at every switch.
    fresh.context.uc_stack = {};
  }

  template <class Step>
  bool until_stuck(unsigned count, Step step) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    bool ever_moved = false;
    while (std::ranges::count_if(order, step) > 0) ever_moved = true;
    return ever_moved;
  }

  bool resume(std::size_t index) {
    fiber = &fibers_[index];
    if (fiber->is_done || (fiber->can_go_on && !fiber->can_go_on())) return false;
    void* fake_stack = nullptr;
    __sanitizer_start_switch_fiber(&fake_stack, stack_of(index), stack_bytes);
    swapcontext(&scheduler_, &fiber->context);
    __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
    if (fault_ != nullptr) throw std::runtime_error(fault_);
    return true;
  }

  void suspend() {
    void* fake_stack = nullptr;
    __sanitizer_start_switch_fiber(fiber->is_done ? nullptr : &fake_stack, scheduler_stack_,
                                   scheduler_stack_bytes_);
    swapcontext(&fiber->context, &scheduler_);
    __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
  }

  void fiber_main() {
    __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack_, &scheduler_stack_bytes_);
    kernel_();
    fiber->is_done = true;
    ++block().exited;
    suspend();
  }

  const std::function<void()>& kernel_;
  std::vector<Fiber> fibers_;
  std::minstd_rand random_;
  ucontext_t scheduler_{};
  const void* scheduler_stack_ = nullptr;
  std::size_t scheduler_stack_bytes_ = 0;
  const char* fault_ = nullptr;
};

Cluster& cluster() { return *Cluster::running; }

}  // namespace

void emulate(const Grid& grid, const std::function<void()>& kernel) {
  if (grid.blocks % grid.cluster != 0 || grid.threads_per_block % warp_size != 0 ||
      std::size_t{grid.cluster} * grid.threads_per_block > most_fibers) {
    throw std::runtime_error("no GPU would take this grid");
  }
  for (unsigned part = 0; part < grid.parts; ++part) {
    for (unsigned block = 0; block < grid.blocks; block += grid.cluster)
      Cluster(grid, block, part, kernel).run();
  }
}

}  // namespace rowjit::testing

namespace rowjit::hardware {

using testing::cluster;

unsigned thread_index() { return cluster().fiber->thread; }

unsigned block_index() { return cluster().first_block + cluster().fiber->rank; }

unsigned part_index() { return cluster().part; }

unsigned part_count() { return cluster().grid.parts; }

static DType dtype_of(Format format) {
  constexpr std::array dtypes{DType::f16, DType::bf16, DType::e4m3, DType::e5m2, DType::i8};
  return dtypes.at(static_cast<std::size_t>(format));
}

unsigned pack(Format format, float low, float high) {
  unsigned bits = 0;
  detail::store_element(dtype_of(format), &bits, 0, low);
  detail::store_element(dtype_of(format), &bits, 1, high);
  return bits;
}

float unpack(Format format, unsigned lowest_bits) {
  return static_cast<float>(detail::load_element(dtype_of(format), &lowest_bits, 0));
}

long long to_integer(float value) { return detail::to_i64(value); }

const unsigned* warp_words(unsigned word) {
  using testing::warp_size;
  testing::Warp& warp = cluster().block().warps[thread_index() / warp_size];
  auto& words = warp.words[warp.arrivals / warp_size % 2];
  words[thread_index() % warp_size] = word;
  cluster().meet(warp.arrivals, warp_size);
  return words.data();
}

void* shared(const void* key, unsigned long bytes) {
  return cluster()
      .block()
      .shared.try_emplace(key, (bytes + 7) / 8, testing::garbage)
      .first->second.data();
}

void* dynamic_shared() {
  static const char key = 0;
  return shared(&key, cluster().grid.shared_bytes);
}

void block_barrier() {
  cluster().meet(cluster().block().arrivals, cluster().grid.threads_per_block);
}

void cluster_arrive() {
  testing::Fiber& fiber = *cluster().fiber;
  if (fiber.cluster_arrivals++ != fiber.cluster_waits)
    cluster().fault("two arrivals without a wait");
  ++cluster().arrivals;
}

void cluster_wait() {
  const testing::Grid& grid = cluster().grid;
  const unsigned everyone =
      ++cluster().fiber->cluster_waits * grid.cluster * grid.threads_per_block;
  cluster().wait_until([everyone] { return cluster().arrivals >= everyone; });
}

void* in_peer(void* pointer, unsigned rank) {
  testing::Block& peer = cluster().blocks.at(rank);
  char* remote = cluster().in_peer(peer, *static_cast<char*>(pointer));
  if (remote != nullptr && peer.exited < cluster().grid.threads_per_block) return remote;
  cluster().fault("an access to a block that has not started, or has exited");
  return pointer;
}

void mbarrier_init(unsigned long long& barrier) { barrier = 0; }

void mbarrier_expect(unsigned long long& barrier, unsigned bytes) {
  testing::update(barrier, static_cast<int>(bytes), true);
}

// Like the GPU, this sees only the parity of the count, so a thread that falls behind hangs.
void mbarrier_wait(unsigned long long& barrier, unsigned earlier_openings) {
  if (barrier == testing::garbage) cluster().fault("a wait on an mbarrier that is not set up");
  cluster().wait_until([&barrier, earlier_openings] {
    return std::bit_cast<testing::Mbarrier>(barrier).openings % 2 != earlier_openings % 2;
  });
}

void store_to_peer(unsigned rank, unsigned& slot, unsigned word, unsigned long long& barrier) {
  testing::Block& peer = cluster().blocks.at(rank);
  if (peer.exited == cluster().grid.threads_per_block) {
    return cluster().fault("a write to a block that has exited");
  }
  unsigned long long* expected = cluster().in_peer(peer, barrier);
  if (expected == nullptr || *expected == testing::garbage) {
    return cluster().fault("a write to a block that does not expect it");
  }
  *cluster().in_peer(peer, slot) = word;
  testing::update(*expected, -static_cast<int>(sizeof word), false);
}

}  // namespace rowjit::hardware
