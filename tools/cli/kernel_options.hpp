// The kernels that a command's arguments name.
#pragma once

#include <string>
#include <vector>

#include "deploy/kernel_options.hpp"
#include "support/parse.hpp"

namespace rowjit::tools {

// Flags are read as the entries of a manifest are.
using detail::AxisSizes;
using detail::index_of_name;
using detail::is_number;
using detail::KernelChoice;
using detail::KernelOptions;
using detail::Number;
using detail::operand_named;
using detail::parse_integer;
using detail::parse_number;
using detail::split_assignment;

// Those that `kernel` lists, or those of the manifest that it names in place of an operation.
// Throws, naming the place, unless every one is valid.
std::vector<KernelChoice> listed_kernels(const KernelOptions& kernel);

// What people call the request's operation. That of a formula goes by a longer name.
std::string op_name(const Request& request);

// The value of --jobs; by default, one for each core.
std::size_t job_count(const std::string& jobs);

}  // namespace rowjit::tools
