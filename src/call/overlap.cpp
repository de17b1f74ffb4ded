#include "call/overlap.hpp"

#include <algorithm>
#include <cstdlib>

#include "call/binding.hpp"
#include "ir/program.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {
namespace {

std::int64_t columns_of(const Binding& binding, std::size_t index) {
  return binding.row_length(*binding.operands()[index].operand);
}

// How many elements at the start of a row are neighbours in memory.
std::int64_t run_length(const Binding& binding, std::size_t index) {
  return binding.strided().has(index) ? 1 : columns_of(binding, index);
}

// The axes along which such runs lie, a table's own among them.
class Steps {
 public:
  struct Step {
    std::int64_t size;
    std::int64_t stride;
  };

  Steps(const Binding& binding, std::size_t index) {
    const BoundOperand& bound = binding.operands()[index];
    for (const RowAxis& axis : binding.axes()) add({axis.size, axis.strides[index]});
    add({bound.entries, bound.entry_stride});
    if (binding.strided().has(index)) add({columns_of(binding, index), bound.column_stride});
  }

  const Step* begin() const { return steps_.data(); }
  const Step* end() const { return steps_.data() + count_; }

 private:
  void add(Step step) {
    if (step.stride != 0) steps_[count_++] = step;
  }

  std::array<Step, Dims::max_rank + 1> steps_{};
  std::size_t count_ = 0;
};

// Each axis must step over all that the axes with smaller strides span.
bool overlaps_itself(const Steps& steps, std::int64_t length) {
  return std::ranges::any_of(steps, [&](const Steps::Step& axis) {
    const std::int64_t stride = std::abs(axis.stride);
    std::int64_t span = length;
    for (const Steps::Step& other : steps) {
      const std::int64_t other_stride = std::abs(other.stride);
      if (&other != &axis && other_stride <= stride) span += other_stride * (other.size - 1);
    }
    return stride < span;
  });
}

Footprint footprint_of(const Binding& binding, std::size_t index) {
  const BoundOperand& bound = binding.operands()[index];
  const Steps steps(binding, index);
  std::int64_t elements = run_length(binding, index);
  std::int64_t lowest = 0;
  std::int64_t highest = elements;
  for (const auto [size, stride] : steps) {
    (stride < 0 ? lowest : highest) += stride * (size - 1);
    elements *= size;
  }
  const bool is_output = bound.operand->role == Role::output;
  return {.operand = index,
          .begin = lowest * bound.element_bytes,
          .end = highest * bound.element_bytes,
          .has_gaps = highest - lowest > elements,
          .is_output = is_output,
          .overlaps_itself = is_output && overlaps_itself(steps, run_length(binding, index))};
}

struct AddressRange {
  std::uintptr_t begin;
  std::uintptr_t end;

  bool meets(const AddressRange& other) const { return begin < other.end && other.begin < end; }
};

AddressRange range_of(const Binding& binding, const Footprint& footprint) {
  const auto address = reinterpret_cast<std::uintptr_t>(binding.operands()[footprint.operand].data);
  return {address + footprint.begin, address + footprint.end};
}

bool is_in_place(const Binding& binding, std::size_t output, std::size_t input) {
  const BoundOperand& a = binding.operands()[output];
  const BoundOperand& b = binding.operands()[input];
  return b.operand->role == Role::input && a.data == b.data &&
         a.operand->extent == Extent::matrix && b.operand->extent == Extent::matrix &&
         !is_table(*a.operand) && !is_table(*b.operand) &&
         columns_of(binding, output) == columns_of(binding, input) &&
         a.element_bytes == b.element_bytes && a.column_stride == b.column_stride &&
         std::ranges::all_of(binding.axes(), [&](const RowAxis& axis) {
           return axis.strides[output] == axis.strides[input];
         });
}

bool first_rows_overlap(const Binding& binding, std::size_t a, std::size_t b) {
  const auto starts_within = [&](std::size_t outer, std::size_t inner) {
    const BoundOperand& bound = binding.operands()[outer];
    const auto distance = reinterpret_cast<std::uintptr_t>(binding.operands()[inner].data) -
                          reinterpret_cast<std::uintptr_t>(bound.data);
    return distance < run_length(binding, outer) * std::size_t{bound.element_bytes};
  };
  return starts_within(a, b) || starts_within(b, a);
}

const std::string& operand_name(const Binding& binding, const Footprint& footprint) {
  return binding.operands()[footprint.operand].operand->name;
}

// For two tensors whose ranges meet.
void require_no_clash(std::string_view operation, const Binding& binding, const Footprint& written,
                      const Footprint& used) {
  if (is_in_place(binding, written.operand, used.operand)) return;
  if ((!written.has_gaps && !used.has_gaps) ||
      first_rows_overlap(binding, written.operand, used.operand)) {
    reject(
        "{}: {} overlaps {}; an output may share memory only with a matrix input of the same "
        "address, element size and strides",
        operation, operand_name(binding, written), operand_name(binding, used));
  }
}

void require_scratch_apart(std::string_view operation, const Binding& binding,
                           std::span<const Footprint> footprints) {
  const auto address = reinterpret_cast<std::uintptr_t>(binding.scratch().data);
  const AddressRange scratch{address, address + binding.scratch().bytes};
  for (const Footprint& used : footprints) {
    if (!used.has_gaps && scratch.begin < scratch.end && scratch.meets(range_of(binding, used))) {
      reject("{}: scratch overlaps {}", operation, operand_name(binding, used));
    }
  }
}

}  // namespace

void Footprints::measure(const Binding& binding) {
  for (std::size_t i = 0; i < binding.operands().size() && binding.rows() > 0; ++i) {
    const BoundOperand& bound = binding.operands()[i];
    if (bound.data != nullptr && bound.entries > 0)
      footprints_[count_++] = footprint_of(binding, i);
  }
}

void Footprints::require_safe_outputs(std::string_view operation, const Binding& binding) const {
  const auto footprints = std::span(footprints_).first(count_);
  if (binding.scratch().data != nullptr) require_scratch_apart(operation, binding, footprints);
  for (const Footprint& written : footprints) {
    if (!written.is_output) continue;
    if (written.overlaps_itself) {
      reject("{}: the strides of {} make its rows overlap or interleave", operation,
             operand_name(binding, written));
    }
    const AddressRange range = range_of(binding, written);
    for (const Footprint& used : footprints) {
      if (&used != &written && range.meets(range_of(binding, used))) {
        require_no_clash(operation, binding, written, used);
      }
    }
  }
}

void require_apart(std::string_view operation, const Binding& binding, std::size_t output,
                   std::size_t input) {
  if (binding.rows() == 0 || !is_in_place(binding, output, input)) return;
  reject(
      "{0}: {1} cannot replace {2}, because a column of {2} is needed at another column than its "
      "own",
      operation, binding.operands()[output].operand->name, binding.operands()[input].operand->name);
}

std::optional<std::pair<std::size_t, std::size_t>> find_in_place(const Binding& binding) {
  const auto operands = binding.operands();
  for (std::size_t output = 0; output < operands.size() && binding.rows() > 0; ++output) {
    if (operands[output].operand->role != Role::output) continue;
    for (std::size_t input = 0; input < operands.size(); ++input) {
      if (is_in_place(binding, output, input)) return std::pair(output, input);
    }
  }
  return std::nullopt;
}

void require_nothing_in_place(std::string_view operation, const Binding& binding) {
  const auto found = find_in_place(binding);
  if (!found) return;
  reject("{0}: {1} has replaced {2}; a check needs a copy of {2} as it was", operation,
         binding.operands()[found->first].operand->name,
         binding.operands()[found->second].operand->name);
}

}  // namespace rowjit::detail
