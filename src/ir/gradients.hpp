// Reverse-mode differentiation. It adds the backward's nodes to the program that has the forward's.
//
// Products are formed in PyTorch's order, or in one whose partial results lie between their first
// factor and the last result. Any other order overflows or vanishes for inputs that PyTorch takes.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/builder.hpp"

namespace rowjit::detail {

// Whether it is exp(x - max(x)), as in a softmax. That is at most 1, and 1 somewhere, so a sum that
// is weighted by it keeps the size of its terms.
bool is_softmax_term(Value value);

// The gradient of one value, as it flows back from those that use it.
//
// It is kept twice: whole, and as terms. The sum of a term along the row may follow from one that
// the forward makes, and then need not wait for the term itself. That saves an exchange where a
// softmax or a variance is written out.
class Adjoint {
 public:
  explicit Adjoint(Value gradient);

  Value whole() const { return whole_; }
  Value summed_along_row(Size width) const;

  Adjoint times(Value derivative) const;
  Adjoint times(double derivative) const;

  // Zero elsewhere, even where it is infinite.
  Adjoint only_where(Value condition) const;

  void add(const Adjoint& other);

 private:
  struct Term {
    explicit Term(Value value);

    Term times(Value derivative) const;

    Value value;
    std::optional<Value> sum;  // along the row, if it varies and need not be added up

    // It is also `core` times these, which do not vary along the row.
    Value core;
    std::vector<Value> factors;
  };

  Value whole_;
  std::vector<Term> terms_;
};

// Each row is differentiated by itself. So the gradient of a value that all rows share is one row's
// part of it, and remains to be summed over rows.
class Gradients {
 public:
  // `gradient` must vary along the row if and only if `output` does.
  void seed(Value output, Value gradient);

  // Call this once, after the last seed. Throws if a gradient reaches a node that has no
  // derivative.
  void propagate();

  bool reach(Value value) const { return adjoints_.contains(value.id); }

  // A per-row value, or a matrix for a value that varies along the row.
  Value of(Value value) const;

 private:
  friend struct Pullback;

  void through(Value value, const Adjoint& adjoint);
  void through_component(Value value, const Adjoint& adjoint);
  void through_pick(Value value, const Adjoint& adjoint);
  Pullback pullback(Value y, const Adjoint& dy, std::size_t component = 0);

  // `user` is what the gradient comes from.
  void give(Value argument, Value user, const Adjoint& adjoint);

  [[noreturn]] void refuse(std::string_view what) const;

  ProgramBuilder* builder_ = nullptr;
  std::map<NodeId, Adjoint> adjoints_;
  // Of row values, from each of their columns in the rows of each width.
  std::map<NodeId, std::map<Size, Adjoint>> unsummed_;
};

// What the derivative of a function or a reduction works with: y = f(a, b), and the gradient of y.
struct Pullback {
  void give(Value argument, const Adjoint& adjoint) const { gradients.give(argument, y, adjoint); }
  void give_both(const Adjoint& da, const Adjoint& db) const;

  // The chain rule, where only `a` gets a gradient.
  void chain(Value slope) const { give(a, dy.times(slope)); }

  [[noreturn]] void refuse(std::string_view what) const { gradients.refuse(what); }

  Gradients& gradients;
  Value y;
  Value a;
  Value b;  // a again, if there is no second argument
  const Adjoint& dy;
  std::size_t component;  // of a reduction's state, that dy belongs to
};

// The derivative of what has none. It throws if a gradient gets there.
[[noreturn]] void no_derivative(const Pullback& step);

}  // namespace rowjit::detail
