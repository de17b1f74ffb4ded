// The expressions that say how long a row is, or where a part of one starts.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "lang/syntax.hpp"

namespace rowjit::detail {

struct WrittenSize {
  Size size;
  bool rounds_up = false;         // it is in ceil(), and so need not come out whole
  std::vector<Size> quotients{};  // of its //, which must have nothing to drop
};

// Empty for a name that stands for anything else.
using KnownSizes = std::map<std::string, std::optional<WrittenSize>>;

// Empty unless it is made of numbers and known sizes, and is linear in cols.
std::optional<WrittenSize> size_in(std::span<const Piece> pieces, const KnownSizes& known);

// Keeps the rules that some row length could break. Throws a FormulaFault for one that none meets.
class Rules {
 public:
  void add(const FitRule& rule);

  void require_whole(Place place, Size size);

  // It has to be from 1 to max_cols.
  void require_width(Place place, Size width);

  const std::vector<FitRule>& all() const { return rules_; }

 private:
  std::vector<FitRule> rules_;
};

}  // namespace rowjit::detail
