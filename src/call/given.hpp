// A call's arguments, sorted into the order of the operation's operands but not yet checked.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>

#include "call/signature.hpp"
#include "rowjit/catalog.hpp"

namespace rowjit::detail {

// Points to the caller's views, which are too large to copy on every call.
class Given {
 public:
  using LeftOut = std::monostate;
  using Value = std::variant<LeftOut, const View*, const ConstView*, double, std::int64_t>;

  Given() = default;

  // Throws for a name that is unknown or comes twice.
  Given(const OperationInfo& operation, Arguments arguments);

  void set(std::size_t operand, const View& view) { set_view(operand, view); }
  void set(std::size_t operand, const ConstView& view) { set_view(operand, view); }
  void set(std::size_t operand, double number) { store(operand, number); }
  void set(std::size_t operand, std::int64_t number) { store(operand, number); }
  void set(std::size_t operand, bool is_on) { set(operand, std::int64_t{is_on}); }
  template <class Number>
  void set(std::size_t operand, const std::optional<Number>& number) {
    if (number) set(operand, *number);
  }
  void set_scratch(Scratch scratch) { scratch_ = scratch; }

  bool has(std::size_t operand) const { return (present_ >> operand & 1) != 0; }
  Value operator[](std::size_t operand) const {
    return has(operand) ? slots_[operand].value : LeftOut{};
  }
  Scratch scratch() const { return scratch_; }

  // The operand must be given as a view.
  const void* address_of(std::size_t operand) const {
    const Value& value = slots_[operand].value;
    const auto* input = std::get_if<const ConstView*>(&value);
    return input != nullptr ? (*input)->data : std::get<const View*>(value)->data;
  }

  // Calls `visit(operand, value)` for those that are not left out.
  void for_each(auto visit) const {
    for (std::uint64_t rest = present_; rest != 0; rest &= rest - 1) {
      const std::size_t operand = std::countr_zero(rest);
      visit(operand, slots_[operand].value);
    }
  }

 private:
  // Holds nothing until it is stored to, because clearing them all shows in the time of a call.
  union Slot {
    Slot() {}
    Value value;
  };

  template <class AnyView>
  void set_view(std::size_t operand, const AnyView& view) {
    const bool is_left_out = view.data == nullptr && view.shape.empty();
    if (!is_left_out) store(operand, &view);
  }

  void store(std::size_t operand, auto value) {
    std::construct_at(&slots_[operand].value, value);
    present_ |= std::uint64_t{1} << operand;
  }

  std::array<Slot, max_operands> slots_;
  std::uint64_t present_ = 0;  // a bit for each operand
  Scratch scratch_;
};

// Throws if there is no such operand.
std::size_t operand_index(const OperationInfo& operation, std::string_view name);

}  // namespace rowjit::detail
