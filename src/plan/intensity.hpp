#pragma once

#include "schedule/schedule.hpp"

namespace rowjit::detail {

// A rough count, over all passes, for each column of the first domain.
int instructions_per_column(const Schedule& schedule);

// The same for each byte of a matrix that it reads or writes. An H100 can issue about 10.
double instructions_per_byte(const Schedule& schedule);

}  // namespace rowjit::detail
