// The name and the bytes of a file in the disk cache. docs/cache.md describes the format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "jit/nvrtc.hpp"

namespace rowjit::detail {

constexpr std::uint64_t max_entry_bytes = std::uint64_t{256} << 20;

// Of the source, the headers and the options.
std::string digest_of(const CompileJob& job);

struct CacheKey {
  std::string digest;
  std::string compiler;  // NVRTC's version

  std::string file_name() const;

  // The key with whose file name `name` starts, if there is one.
  static std::optional<CacheKey> in_file_name(std::string_view name);

  bool operator==(const CacheKey&) const = default;
};

// 13 for the version "13.0.88".
int major_of(std::string_view compiler);

struct Entry {
  std::string description;
  Binary binary;
};

std::string encode_entry(const CacheKey& key, const Entry& entry);

// Throws, saying why, unless `bytes` are a whole entry for `key`.
Entry decode_entry(const CacheKey& key, std::string_view bytes);

}  // namespace rowjit::detail
