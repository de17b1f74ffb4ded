#pragma once

#include <algorithm>
#include <random>
#include <set>
#include <string_view>

#include "cli/host_tensor.hpp"
#include "ir/form.hpp"
#include "support/elements.hpp"

namespace rowjit::tools {

// Values that make sense for an input, so that results are finite and their check means something.
class RandomInput {
 public:
  RandomInput(const Operand& operand, std::int64_t cols, unsigned seed)
      : operand_(operand), cols_(cols), random_(seed) {}

  HostTensor values(std::int64_t count) {
    HostTensor values(dtype_, {count});
    for (std::int64_t i = 0; i < count; ++i) values.set(i, next());
    return values;
  }

  // No column wins twice in a row.
  HostTensor winners(std::int64_t rows, std::int64_t k) {
    HostTensor values(dtype_, {rows, k});
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::set<double> taken; std::ssize(taken) < k;) {
        const double winner = column();
        if (taken.insert(winner).second) values.set(row * k + std::ssize(taken) - 1, winner);
      }
    }
    return values;
  }

  // Below `range`, in a random order. None comes twice before all have come once.
  HostTensor indices(std::int64_t count, std::int64_t range) {
    std::vector<std::int64_t> all(std::max(count, range));
    for (std::int64_t i = 0; i < std::ssize(all); ++i) all[i] = i % range;
    std::ranges::shuffle(all, random_);
    HostTensor values(dtype_, {count});
    for (std::int64_t i = 0; i < count; ++i) values.set(i, static_cast<double>(all[i]));
    return values;
  }

  // An i64 gets 32 of them, so that the interpreter has it exactly.
  HostTensor bits(std::int64_t count) {
    HostTensor values(dtype_, {count});
    for (std::int64_t i = 0; i < count; ++i) values.set(i, static_cast<double>(random_()));
    return values;
  }

 private:
  double next() {
    const std::string_view name = operand_.name;
    if (name == "counts") return between(0, 1) < 0.99 ? 0 : 2;
    if (detail::is_integer(dtype_)) return name == "length" ? column() + 1 : column();
    if (dtype_ == DType::boolean) return between(0, 1) < 0.5 ? 0 : 1;
    if (dtype_ == DType::i8) return between(-127, 127);
    if (name == "temperature" || name == "rstd" || name == "class_weight") return between(0.5, 2);
    if (name == "static_scale" || name == "k_scale" || name == "v_scale") return between(0.02, 0.1);
    if (name == "row_temperature" || name == "row_repetition_penalty") return between(0.5, 2);
    if (name == "probabilities" || name == "row_top_p" || name == "row_min_p") return between(0, 1);
    if (name == "draft" || (name == "target" && detail::is_table(operand_)))
      return between(0, 2 / static_cast<double>(cols_));
    if (name == "merged_max") return between(4, 6);
    if (name == "sum" || name == "merged_sum" || name.starts_with("saved_sum"))
      return between(1, 100);
    return normal_(random_);
  }

  double between(double least, double most) {
    return std::uniform_real_distribution(least, most)(random_);
  }

  double column() {
    return static_cast<double>(std::uniform_int_distribution<std::int64_t>(0, cols_ - 1)(random_));
  }

  const Operand& operand_;
  const DType dtype_ = operand_.dtype.value();
  std::int64_t cols_;
  std::mt19937 random_;
  std::normal_distribution<double> normal_;
};

}  // namespace rowjit::tools
