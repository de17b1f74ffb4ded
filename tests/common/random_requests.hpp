#pragma once

#include <array>
#include <bit>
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

// The nearest request that its operation takes.
inline Request made_valid(Request request) {
  // Not every target has the shared memory for a wider transform.
  if (request.op.find("hadamard") != std::string::npos)
    request.cols = static_cast<std::int64_t>(
        std::bit_floor<std::uint64_t>(std::min<std::int64_t>(request.cols, 16384)));
  return with_whole_pairs(request);
}

// Those that random tensors of one shape suit. The others need indices and parameters that fit each
// other, which their own tests give them.
inline std::vector<OperationInfo> swept_operations() {
  std::vector<OperationInfo> swept = operations();
  std::erase_if(swept, [](const OperationInfo& info) {
    return detail::names_axes(info.operands.front()) || info.name == "sample" ||
           info.name == "verify_draft";
  });
  return swept;
}

// Valid requests for every swept operation, with no pins. The same seed gives the same ones
// everywhere.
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
    if (info.name.starts_with("quantize")) choose_scale(request);
    return made_valid(request);
  }

 private:
  void choose_option(const Operand& operand, Request& request) {
    const bool is_optional = operand.presence != Presence::required;
    const std::vector<DType> dtypes = detail::valid_dtypes(operand);
    if (operand.is_compiled) {
      // Groups must divide the row, and few random numbers do.
      if (is_optional) return;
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
    if (!request.options.contains("static_scale")) return;
    for (const char* option : {"floor", "power_of_two"}) request.options.erase(option);
  }

  DType float_dtype() { return std::array{DType::f32, DType::f16, DType::bf16}[below(3)]; }

  std::mt19937 random_;
  std::vector<OperationInfo> operations_ = swept_operations();
};

// Top-k, groups of columns and a Hadamard transform each need a certain number of threads.
inline bool takes_any_pin(const Request& request) {
  return !request.op.starts_with("topk") && !request.op.starts_with("route") &&
         request.op.find("hadamard") == std::string::npos &&
         !request.options.contains("group_scale");
}

// The first lines of the source say what a kernel is.
inline std::string summary_of(const Request& request) {
  const std::string source = source_of(request);
  return source.substr(0, source.find("\n\n"));
}

}  // namespace rowjit::testing
