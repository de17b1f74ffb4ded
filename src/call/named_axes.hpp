// Finds the axes that a formula names in the shapes of a call's tensors.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/form.hpp"

namespace rowjit::detail {

// Where a name lies in a tensor's shape. Only `rows` may take more axes than one, or none.
struct AxisPlace {
  std::string_view name;
  std::size_t operand;
  std::size_t first;
  std::size_t count;
  bool is_indexed;
};

// In the order of the tensor's axes. Empty for one with no axes that all rows share. Throws if the
// operand cannot have this rank.
std::vector<AxisPlace> places_in(const OperationInfo& operation, std::size_t operand,
                                 std::size_t rank);

// The place that gives each name its size: the first that has it.
class NamedAxes {
 public:
  // `rank_of` gives none for an operand that is not given as a tensor.
  NamedAxes(const OperationInfo& operation,
            const std::function<std::optional<std::size_t>(std::size_t)>& rank_of);

  // Throws if no tensor has it.
  const AxisPlace& operator[](std::string_view name) const;

 private:
  const OperationInfo& operation_;
  std::vector<AxisPlace> places_;
};

// The cols of a call whose first operand has rows of this length. Throws if there is none.
std::int64_t cols_of(const OperationInfo& operation, std::int64_t length);

}  // namespace rowjit::detail
