// Tells a program whose rows keep changing their length from one that has a few lengths.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "runtime/spec.hpp"

namespace rowjit::detail {

class WidthHistory {
 public:
  // Notes a call for which there is no kernel yet. True if it should get that of a range.
  bool is_changing(const CallSpec& call);

 private:
  struct Widths {
    std::set<std::int64_t> exact;
    std::set<std::int64_t> ranged;
  };

  std::mutex mutex_;
  std::map<std::pair<const Operation*, std::uint64_t>, Widths> of_calls_;  // by signature's hash
};

}  // namespace rowjit::detail
