// Writes a formula as C++ expressions. Functions have their names from docs/formulas.md.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rowjit/formula.hpp"
#include "rowjit/view.hpp"

namespace rowjit {

namespace detail {
struct ExpressionNode;
}

#pragma GCC visibility push(default)

// A value of a formula. Its operators and functions are found through their arguments, so they need
// no rowjit:: and hide no others.
class Expression {
 public:
  template <std::floating_point Real>
  Expression(Real number) : Expression(real(number)) {}

  template <std::integral Integer>
  Expression(Integer number) : Expression(integer(static_cast<std::int64_t>(number))) {}

#define ROWJIT_OPERATOR(symbol, word)                                           \
  friend Expression operator symbol(const Expression& a, const Expression& b) { \
    return call(word, {a, b});                                                  \
  }
  ROWJIT_OPERATOR(+, "+")
  ROWJIT_OPERATOR(-, "-")
  ROWJIT_OPERATOR(*, "*")
  ROWJIT_OPERATOR(/, "/")
  ROWJIT_OPERATOR(%, "%")
  ROWJIT_OPERATOR(<<, "<<")
  ROWJIT_OPERATOR(>>, ">>")
  ROWJIT_OPERATOR(&, "&")
  ROWJIT_OPERATOR(|, "|")
  ROWJIT_OPERATOR(^, "xor")
  ROWJIT_OPERATOR(==, "==")
  ROWJIT_OPERATOR(!=, "!=")
  ROWJIT_OPERATOR(<, "<")
  ROWJIT_OPERATOR(<=, "<=")
  ROWJIT_OPERATOR(>, ">")
  ROWJIT_OPERATOR(>=, ">=")
  ROWJIT_OPERATOR(&&, "and")
  ROWJIT_OPERATOR(||, "or")
#undef ROWJIT_OPERATOR

  friend Expression operator-(const Expression& x) { return call("-", {x}); }
  friend Expression operator~(const Expression& x) { return call("~", {x}); }
  friend Expression operator!(const Expression& x) { return call("not", {x}); }

#define ROWJIT_FUNCTION(name) \
  friend Expression name(const Expression& x) { return call(#name, {x}); }
  ROWJIT_FUNCTION(exp)
  ROWJIT_FUNCTION(exp2)
  ROWJIT_FUNCTION(expm1)
  ROWJIT_FUNCTION(log)
  ROWJIT_FUNCTION(log2)
  ROWJIT_FUNCTION(log1p)
  ROWJIT_FUNCTION(sqrt)
  ROWJIT_FUNCTION(rsqrt)
  ROWJIT_FUNCTION(abs)
  ROWJIT_FUNCTION(sign)
  ROWJIT_FUNCTION(round)
  ROWJIT_FUNCTION(floor)
  ROWJIT_FUNCTION(ceil)
  ROWJIT_FUNCTION(ceil_pow2)
  ROWJIT_FUNCTION(sin)
  ROWJIT_FUNCTION(cos)
  ROWJIT_FUNCTION(tanh)
  ROWJIT_FUNCTION(erf)
  ROWJIT_FUNCTION(sigmoid)
  ROWJIT_FUNCTION(silu)
  ROWJIT_FUNCTION(relu)
  ROWJIT_FUNCTION(softplus)
  ROWJIT_FUNCTION(gelu)
  ROWJIT_FUNCTION(gelu_tanh)
  ROWJIT_FUNCTION(detach)
  ROWJIT_FUNCTION(sum)
  ROWJIT_FUNCTION(mean)
  ROWJIT_FUNCTION(max)
  ROWJIT_FUNCTION(min)
  ROWJIT_FUNCTION(var)
  ROWJIT_FUNCTION(norm)
  ROWJIT_FUNCTION(logsumexp)
  ROWJIT_FUNCTION(argmax)
  ROWJIT_FUNCTION(argmin)
  ROWJIT_FUNCTION(softmax)
  ROWJIT_FUNCTION(log_softmax)
  ROWJIT_FUNCTION(sum_rows)
  ROWJIT_FUNCTION(mean_rows)
  ROWJIT_FUNCTION(sum_entries)
  ROWJIT_FUNCTION(filter)
  ROWJIT_FUNCTION(hadamard)
#undef ROWJIT_FUNCTION

  friend Expression pow(const Expression& x, const Expression& exponent) {
    return call("pow", {x, exponent});
  }
  friend Expression floor_divide(const Expression& a, const Expression& b) {
    return call("//", {a, b});
  }
  friend Expression minimum(const Expression& a, const Expression& b) {
    return call("minimum", {a, b});
  }
  friend Expression maximum(const Expression& a, const Expression& b) {
    return call("maximum", {a, b});
  }
  friend Expression pick(const Expression& x, const Expression& column) {
    return call("pick", {x, column});
  }
  friend Expression clamp(const Expression& x, const Expression& least, const Expression& most) {
    return call("clamp", {x, least, most});
  }
  friend Expression where(const Expression& condition, const Expression& if_true,
                          const Expression& if_false) {
    return call("where", {condition, if_true, if_false});
  }
  friend Expression cast(const Expression& x, DType dtype) { return call(name_of(dtype), {x}); }
  friend Expression load(const Expression& x, const Expression& condition,
                         const Expression& otherwise) {
    return call("load", {x, condition, otherwise});
  }
  friend Expression top(const Expression& x, const Expression& k) { return call("top", {x, k}); }
  friend Expression scatter(const Expression& values, const Expression& columns,
                            const Expression& width) {
    return call("scatter", {values, columns, width});
  }
  friend Expression sample(const Expression& x, const Expression& seed, const Expression& offset) {
    return call("sample", {x, seed, offset});
  }
  friend Expression uniform(const Expression& seed, const Expression& offset) {
    return call("uniform", {seed, offset});
  }
  friend Expression repeat(const Expression& x, const Expression& times) {
    return call("repeat", {x, times});
  }
  template <class... More>
  friend Expression concat(const Expression& a, const Expression& b, const More&... more) {
    return call("concat", {a, b, more...});
  }
  template <class... More>
  friend Expression interleave(const Expression& a, const Expression& b, const More&... more) {
    return call("interleave", {a, b, more...});
  }

  // x[start:stop:step]
  Expression slice(const Expression& start, const std::optional<Expression>& stop = std::nullopt,
                   std::int64_t step = 1) const;

  // The row of a table at this index.
  Expression operator[](const Expression& index) const { return call("[]", {*this, index}); }

  // The same reduction, `top` or `hadamard`, for each group of so many columns: max(x).by(128).
  Expression by(const Expression& columns) const;

  // The same `sample` or `filter`, with one more keyword: filter(x).with("top_p", p).
  Expression with(std::string_view keyword, const Expression& value) const;

  // Any function of the language, by its name: Expression::apply("log1p", {x}).
  static Expression apply(std::string_view function, std::initializer_list<Expression> arguments);

 private:
  friend class FormulaBuilder;
  friend struct detail::ExpressionNode;

  explicit Expression(std::shared_ptr<const detail::ExpressionNode> node)
      : node_(std::move(node)) {}

  static Expression real(double number);
  static Expression integer(std::int64_t number);
  static Expression call(std::string_view word, std::initializer_list<Expression> arguments);

  std::shared_ptr<const detail::ExpressionNode> node_;
};

// It writes a formula's text, and `finish` checks that. An error quotes the line that it is about.
class FormulaBuilder {
 public:
  // A part of a shape: a name such as "heads", one with an index such as {"slots", slot}, or, last
  // of all, a width such as cols() / 2.
  class Axis {
   public:
    template <std::convertible_to<std::string_view> Name>
    Axis(const Name& name) : name_(name) {}

    Axis(std::string_view name, const Expression& index) : name_(name), value_(index) {}

    template <std::convertible_to<Expression> Width>
    Axis(const Width& width) : value_(width) {}

   private:
    friend class FormulaBuilder;

    std::optional<std::string> name_;
    std::optional<Expression> value_;
  };

  explicit FormulaBuilder(std::string_view name = "formula") : name_(name) {}

  Expression matrix(std::string_view name, std::optional<DType> dtype = {});
  Expression per_row(std::string_view name, std::optional<DType> dtype = {});
  Expression per_column(std::string_view name, std::optional<DType> dtype = {});
  Expression tensor(std::string_view name, const std::vector<Axis>& shape,
                    std::optional<DType> dtype = {});

  // These are optional, and have the value `otherwise` in a call that leaves them out.
  Expression matrix(std::string_view name, std::optional<DType> dtype, const Expression& otherwise);
  Expression per_row(std::string_view name, std::optional<DType> dtype,
                     const Expression& otherwise);
  Expression per_column(std::string_view name, std::optional<DType> dtype,
                        const Expression& otherwise);
  Expression tensor(std::string_view name, const std::vector<Axis>& shape,
                    std::optional<DType> dtype, const Expression& otherwise);

  Expression scalar(std::string_view name, std::optional<double> default_value = {});
  Expression integer(std::string_view name, std::optional<std::int64_t> default_value = {});

  static Expression col();
  static Expression cols();
  static Expression row();
  static Expression rows();

  void output(std::string_view name, const Expression& value, std::optional<DType> dtype = {});
  void output(std::string_view name, const std::vector<Axis>& shape, const Expression& value,
              std::optional<DType> dtype = {});

  Formula finish() const;

 private:
  struct Statement {
    std::string name;
    std::vector<Axis> shape;
    std::string rest;  // what comes after the shape, up to any value
    std::optional<Expression> value{};
  };

  Expression declare(std::vector<Statement>& list, Statement statement);
  void require_shape(std::string_view name, const std::vector<Axis>& shape) const;
  void write(std::string& text, std::string_view keyword, std::span<const Statement> list) const;

  std::string name_;
  std::vector<std::string> names_;  // of operands and axes
  std::vector<Statement> inputs_;
  std::vector<Statement> outputs_;
};

#pragma GCC visibility pop

}  // namespace rowjit
