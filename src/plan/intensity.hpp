#pragma once

#include "program/program.hpp"

namespace rowjit::detail {

// A rough count of a thread's instructions for each byte of a matrix that it reads or writes.
// An H100 can issue about 10.
double instructions_per_byte(const Program& program);

}  // namespace rowjit::detail
