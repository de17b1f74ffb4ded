#pragma once

#include "schedule/schedule.hpp"

namespace rowjit::detail {

// A rough count, over all passes, for one column of each domain. Code grows with it.
int instructions_per_column(const Schedule& schedule);

// Those of a whole row, for each byte of a matrix that it reads or writes. An H100 can issue about
// 10.
double instructions_per_byte(const Schedule& schedule);

// Whether one vector is work enough to hide latency. Several at once would only take registers.
bool is_long_winded(const Schedule& schedule);

// As with a tanh or several logarithms for each column, where ptxas keeps many values in flight.
bool is_very_long_winded(const Schedule& schedule);

}  // namespace rowjit::detail
