#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "call/signature.hpp"

namespace rowjit::detail {

class Binding;

// The bytes from a tensor's lowest element to its highest, counted from its address.
struct Footprint {
  std::size_t operand;  // among those of the call
  std::int64_t begin;
  std::int64_t end;
  bool has_gaps;
  bool is_output;
  bool overlaps_itself;  // found only for an output
};

// Those of a call's tensors. They stay the same if the tensors move.
class Footprints {
 public:
  void measure(const Binding& binding);

  // Throws if an output is sure to overlap itself or another tensor, other than as a matrix
  // computed in place. Tensors with gaps may interleave, as slices of one buffer do, so not all is
  // caught.
  void require_safe_outputs(std::string_view operation, const Binding& binding) const;

 private:
  std::size_t count_ = 0;
  std::array<Footprint, max_operands> footprints_;
};

// For a pair that the program cannot do in place.
void require_apart(std::string_view operation, const Binding& binding, std::size_t output,
                   std::size_t input);

// For a check of results, which needs the inputs as they were.
void require_nothing_in_place(std::string_view operation, const Binding& binding);

// An output, and the input whose memory it takes.
std::optional<std::pair<std::size_t, std::size_t>> find_in_place(const Binding& binding);

}  // namespace rowjit::detail
