// Names one kernel, and tells what it would be. Nothing here needs a GPU or a driver.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rowjit/catalog.hpp"
#include "rowjit/plan.hpp"
#include "rowjit/view.hpp"

namespace rowjit {

#pragma GCC visibility push(default)

struct Request {
  std::string op{};  // a built-in name, or what Formula::op gives
  std::int64_t cols = 0;
  DType dtype = DType::f32;  // of x, or whichever operand is first

  // Maps a tensor operand's name to "true", "false" or a dtype: {"weight", "f32"}.
  // An optional number takes "true" or "false"; its value comes with each launch. Only topk's k
  // and rotary's unrotated take their values here.
  std::map<std::string, std::string> options{};

  // Only selects between the plans for few and for many rows (the default). Either takes any count.
  std::optional<std::int64_t> rows{};

  // By default, that of contiguous tensors at 16-byte boundaries.
  std::optional<Alignment> alignment{};

  PlanChoices plan{};

  // Such as "sm_90a". If it is empty, each GPU runs the kernel for its own.
  std::string arch{};

  // As RuntimeOptions::batch_invariant, for this kernel.
  bool batch_invariant = false;

  // Unless this is 0, the kernel serves every row length from `cols` up to this.
  std::int64_t max_cols = 0;

  // The matrices whose last axis has another stride than 1.
  std::vector<std::string> strided{};
};

// The request for the kernel that suits these arguments. Their memory is not touched.
Request request_for(std::string_view op, Arguments arguments);
inline Request request_for(std::string_view op, ArgumentList arguments) {
  return request_for(op, Arguments(arguments));
}

// How much Scratch a call with these arguments can use, whatever its plan and GPU.
std::size_t scratch_bytes(std::string_view op, Arguments arguments);
inline std::size_t scratch_bytes(std::string_view op, ArgumentList arguments) {
  return scratch_bytes(op, Arguments(arguments));
}

// The operands that the kernel has, each with its dtype. A number that is compiled in has its value
// as its default.
std::vector<Operand> operands_of(const Request& request);

// In the rare case that this plan spills more than a few registers, Runtime::kernel replaces it
// with a roomier one.
Plan plan_of(const Request& request);
std::string source_of(const Request& request);

#pragma GCC visibility pop

}  // namespace rowjit
