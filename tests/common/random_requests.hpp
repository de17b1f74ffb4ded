#pragma once

#include <array>
#include <cmath>
#include <random>

#include "call/binding.hpp"
#include "rowjit/request.hpp"

namespace rowjit::testing {

// Rotary needs whole pairs, so this may change how many columns stay unrotated.
inline Request with_whole_pairs(Request request) {
  if (!request.op.starts_with("rotary")) return request;
  request.cols = std::max<std::int64_t>(request.cols, 2);
  std::string& unrotated = request.options.try_emplace("unrotated", "0").first->second;
  const std::int64_t pairs = std::max<std::int64_t>((request.cols - std::stoll(unrotated)) / 2, 1);
  unrotated = std::to_string(request.cols - 2 * pairs);
  return request;
}

// Valid requests for every operation, with no pins. The same seed gives the same ones everywhere.
class RandomRequests {
 public:
  explicit RandomRequests(unsigned seed) : random_(seed) {}

  // From 0 up to, but not including, `end`.
  int below(int end) { return static_cast<int>(random_() % end); }
  bool one_in(int count) { return below(count) == 0; }

  // Row lengths are spread evenly on a logarithmic scale, below 2^`bits`.
  Request next(int bits) {
    const OperationInfo& info = operations_[below(static_cast<int>(operations_.size()))];
    Request request{.op = info.name, .dtype = float_dtype()};
    request.cols = static_cast<std::int64_t>(std::exp2(below(1000 * bits) / 1000.0));
    if (one_in(2) && request.cols > 8) request.cols -= request.cols % 8;
    if (one_in(4)) request.rows = 1;
    if (one_in(4)) request.alignment = one_in(2) ? Alignment::shifted : Alignment::unaligned;
    for (const Operand& operand : info.operands) {
      const bool is_first = &operand == &info.operands.front();
      if (!is_first && operand.needs.empty()) choose_option(operand, request);
    }
    if (info.name.starts_with("quantized")) choose_scale(request);
    return with_whole_pairs(request);
  }

 private:
  void choose_option(const Operand& operand, Request& request) {
    const bool is_optional = operand.presence != Presence::required;
    const std::vector<DType> dtypes = detail::valid_dtypes(operand);
    if (operand.is_compiled) {
      const int most = static_cast<int>(std::min<std::int64_t>(request.cols, 1 << below(11)));
      request.options[operand.name] = std::to_string(1 + below(most));
    } else if (operand.is_number()) {
      if (is_optional && one_in(3)) request.options[operand.name] = "true";
    } else if (one_in(operand.dtype == DType::i64 && !is_optional ? 1 : 4)) {
      request.options[operand.name] = name_of(dtypes[below(static_cast<int>(dtypes.size()))]);
    } else if (is_optional) {
      request.options[operand.name] = one_in(2) ? "true" : "false";
    }
  }

  void choose_scale(Request& request) {
    const std::array scales{"scale", "group_scale", "static_scale"};
    for (const char* scale : scales) request.options.erase(scale);
    request.options[scales.at(below(3))] = "true";
  }

  DType float_dtype() { return std::array{DType::f32, DType::f16, DType::bf16}[below(3)]; }

  std::mt19937 random_;
  std::vector<OperationInfo> operations_ = operations();
};

// Top-k and groups of columns each need a certain number of threads.
inline bool takes_any_pin(const Request& request) {
  return !request.op.starts_with("topk") && !request.options.contains("group_scale");
}

// The first lines of the source say what a kernel is.
inline std::string summary_of(const Request& request) {
  const std::string source = source_of(request);
  return source.substr(0, source.find("\n\n"));
}

}  // namespace rowjit::testing
