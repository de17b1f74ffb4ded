// For tables in memory. These hashes are quick, and no more than that.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rowjit::detail {

template <class... Parts>
constexpr std::uint64_t hash_of(Parts... parts) {
  std::uint64_t hash = 0;
  ((hash = hash * 31 + static_cast<std::uint64_t>(parts)), ...);
  return hash;
}

// The high bits of a product with 2^64 over the golden ratio depend on every bit of the hash.
constexpr std::size_t table_index(std::uint64_t hash, int index_bits) {
  return hash * 0x9e3779b97f4a7c15 >> (64 - index_bits);
}

}  // namespace rowjit::detail
