// The words for random numbers, draws and their filters. These throw a FormulaFault.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lang/item.hpp"
#include "lang/sizes.hpp"

namespace rowjit::detail {

// For any keyword but by=, in a call that has had the `earlier` ones.
void require_keyword(std::string_view function, std::string_view keyword, Place place,
                     const std::vector<std::string>& earlier);

// Empty if the call is not one of these words. Its arguments have been counted.
std::optional<Item> sampled(const Piece& call, const std::vector<Item>& arguments, Rules& rules);

}  // namespace rowjit::detail
