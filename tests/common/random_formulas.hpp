#pragma once

#include <random>
#include <string>
#include <vector>

namespace rowjit::testing {

// Valid formulas whose values stay moderate. The same seed gives the same ones everywhere.
class RandomFormulas {
 public:
  // Casts and detach have gradients that no difference shows.
  enum class Kind { any, true_gradients };

  RandomFormulas(unsigned seed, Kind kind) : random_(seed), kind_(kind) {}

  // From 0 up to, but not including, `end`.
  int below(std::size_t end) { return static_cast<int>(random_() % end); }

  std::string next();

  // With named axes, parts, groups, tables and selections. cols must be a multiple of 4, from 8 on.
  std::string next_with_parts();

 private:
  std::string any_of(const std::vector<std::string>& choices) {
    return choices[below(choices.size())];
  }

  // Replaces $m with a matrix, $r with a value that is the same along the row, $o with the kind
  // that the whole is to be, and $a with any that leaves it so.
  std::string expand(const std::string& pattern, int depth, bool is_matrix = true);
  std::string variables();
  std::string matrix(int depth);
  std::string row_value(int depth);

  std::mt19937 random_;
  Kind kind_;
  bool has_parts_ = false;
  std::vector<std::string> matrices_;
  std::vector<std::string> row_values_;
};

}  // namespace rowjit::testing
