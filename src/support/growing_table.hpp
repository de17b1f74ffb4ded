#pragma once

#include <array>
#include <atomic>
#include <forward_list>
#include <mutex>

#include "support/hashing.hpp"

namespace rowjit::detail {

// A hash table that never drops an entry, so finding one takes no lock and writes nothing.
// A Key has == and hash().
template <class Key, class Value>
class GrowingTable {
 public:
  // Adds `make()` if the key is new. Threads that race for one key may each call it.
  template <class Make>
  const Value& get(const Key& key, Make make) {
    std::atomic<const Entry*>& chain = chains_[table_index(key.hash(), chain_bits)];
    for (const Entry* entry = chain.load(); entry != nullptr; entry = entry->next) {
      if (entry->key == key) return entry->value;
    }
    return add(chain, key, make());
  }

 private:
  struct Entry {
    Key key;
    Value value;
    const Entry* next;
  };

  static constexpr int chain_bits = 10;

  const Value& add(std::atomic<const Entry*>& chain, const Key& key, const Value& value) {
    const std::lock_guard lock(adding_);
    entries_.push_front({key, value, chain.load()});
    chain.store(&entries_.front());
    return entries_.front().value;
  }

  std::array<std::atomic<const Entry*>, 1 << chain_bits> chains_{};
  std::mutex adding_;
  std::forward_list<Entry> entries_;
};

}  // namespace rowjit::detail
