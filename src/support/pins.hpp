// Alignments and the members of PlanChoices by name, for the places that read or write them as
// text.
#pragma once

#include <array>
#include <string_view>

#include "rowjit/plan.hpp"
#include "support/parse.hpp"
#include "support/text.hpp"

namespace rowjit::detail {

struct IntegerPin {
  std::string_view name;
  std::optional<int> PlanChoices::*member;
};

// All but storage.
constexpr std::array<IntegerPin, 6> integer_pins{{
    {"cluster", &PlanChoices::cluster},
    {"vector_width", &PlanChoices::vector_width},
    {"vectors_per_thread", &PlanChoices::vectors_per_thread},
    {"threads_per_row", &PlanChoices::threads_per_row},
    {"rows_per_block", &PlanChoices::rows_per_block},
    {"blocks_per_sm", &PlanChoices::blocks_per_sm},
}};

// As an object of a JSON type.
template <class Json>
Json pins_as(const PlanChoices& pins) {
  Json plan;
  if (pins.storage) plan["storage"] = name_of(*pins.storage);
  for (const auto& [name, member] : integer_pins) {
    if (pins.*member) plan[std::string(name)] = *(pins.*member);
  }
  return plan;
}

inline std::vector<std::string> pin_names() {
  std::vector<std::string> names = names_in(integer_pins);
  names.emplace_back("storage");
  return names;
}

template <auto... values>
auto parse_one_of(std::string_view what, std::string_view text) {
  return std::array{values...}[index_of_name(what, text, {std::string(name_of(values))...})];
}

inline Storage parse_storage(std::string_view what, std::string_view text) {
  return parse_one_of<Storage::registers, Storage::streamed>(what, text);
}

inline Alignment parse_alignment(std::string_view what, std::string_view text) {
  return parse_one_of<Alignment::aligned, Alignment::shifted, Alignment::unaligned>(what, text);
}

}  // namespace rowjit::detail
