// What changes the width of a row: slices, groups, and the words that join, repeat and select.
#pragma once

#include <vector>

#include "lang/item.hpp"
#include "lang/sizes.hpp"

namespace rowjit::detail {

// These throw a FormulaFault for what no row length would allow, and note the rest in `rules`.

// Brings an item to a width, if it is elastic or is of that row's groups.
bool fit(Item& item, Size width);

// Brings the arguments of an elementwise call to one width.
void match_widths(Place place, std::vector<Item>& items);

// For a call with by=.
void require_groups(const Piece& call, Size width, Rules& rules);

Value slice_of(const Piece& slice, Value x, Rules& rules);

// Empty if the call is not one of these words. Its arguments have been counted.
std::optional<Value> rearrange(const Piece& call, std::vector<Item>& arguments, Rules& rules);

}  // namespace rowjit::detail
