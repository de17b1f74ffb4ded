#pragma once

#include "schedule/schedule.hpp"

namespace rowjit::detail {

// An output can replace an input if each element that is read after the last exchange is read by
// the thread that stores it, in the same visit. These are the pairs of which that is not so.
std::set<std::pair<std::size_t, std::size_t>> in_place_hazards(const Schedule& schedule);

}  // namespace rowjit::detail
