#include "lang/sizes.hpp"

#include <algorithm>
#include <cmath>

namespace rowjit::detail {
namespace {

// As in cols * 0.25.
std::optional<Size> size_of_number(double number) {
  constexpr std::int64_t finest = 1024;
  const double whole = std::trunc(number);
  const double fraction = (number - whole) * finest;
  if (whole > max_cols || fraction != std::trunc(fraction)) return std::nullopt;
  return Size(static_cast<std::int64_t>(whole)) +
         Size(static_cast<std::int64_t>(fraction)) / finest;
}

std::optional<Size> combined(std::string_view symbol, Size a, Size b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a.times(b);
  return symbol == "/" || symbol == "//" ? a.over(b) : std::nullopt;
}

std::optional<WrittenSize> size_from(const Piece& piece, std::span<const WrittenSize> arguments,
                                     const KnownSizes& known) {
  std::optional<Size> size;
  if (piece.kind == Piece::Kind::name)
    return known.contains(piece.name) ? known.at(piece.name) : std::nullopt;
  if (piece.kind == Piece::Kind::integer || piece.kind == Piece::Kind::real)
    size = size_of_number(piece.number);
  if (piece.kind == Piece::Kind::call && std::ranges::none_of(arguments, &WrittenSize::rounds_up)) {
    if (arguments.size() == 2) size = combined(piece.name, arguments[0].size, arguments[1].size);
    if (arguments.size() == 1 && piece.name == "-") size = arguments[0].size * -1;
    if (arguments.size() == 1 && piece.name == "ceil") {
      const Size exact = arguments[0].size;
      return exact.is_constant() ? WrittenSize{Size(exact.number())}
                                 : WrittenSize{exact, true, arguments[0].quotients};
    }
    if (size && piece.name == "//" && size->is_constant()) size = Size(-(*size * -1).number());
  }
  if (!size) return std::nullopt;
  WrittenSize written{*size};
  for (const WrittenSize& argument : arguments) {
    for (const Size& quotient : argument.quotients) {
      if (std::ranges::count(written.quotients, quotient) == 0)
        written.quotients.push_back(quotient);
    }
  }
  if (piece.name == "//") written.quotients.push_back(*size);
  return written;
}

}  // namespace

std::optional<WrittenSize> size_in(std::span<const Piece> pieces, const KnownSizes& known) try {
  std::vector<WrittenSize> stack;
  for (const Piece& piece : pieces) {
    const std::optional<WrittenSize> size =
        size_from(piece, std::span(stack).last(piece.arguments), known);
    if (!size) return std::nullopt;
    stack.resize(stack.size() - piece.arguments);
    stack.push_back(*size);
  }
  return stack.back();
} catch (const Error&) {
  // Its numbers are too large for a size, though it may be a fine value.
  return std::nullopt;
}

void Rules::add(const FitRule& rule) {
  const bool is_whole = rule.kind == FitRule::Kind::whole;
  const bool is_bound = !is_whole && rule.kind != FitRule::Kind::power_of_two;
  const int holding = (rule.holds_at(1) ? 1 : 0) + (rule.holds_at(is_whole ? 2 : max_cols) ? 1 : 0);
  if (holding == 0 && (is_bound || rule.size.is_constant())) fault_at(rule.place, "{}", rule.need);
  const auto is_alike = [&](const FitRule& other) {
    return other.kind == rule.kind && other.size == rule.size;
  };
  const bool always_holds = holding == 2 && (is_bound || is_whole || rule.size.is_constant());
  if (!always_holds && std::ranges::none_of(rules_, is_alike)) rules_.push_back(rule);
}

void Rules::require_whole(Place place, Size size) {
  add({FitRule::Kind::whole, size, place, formatted("{} must be a whole number", size.text())});
}

void Rules::require_width(Place place, Size width) {
  const std::string need =
      formatted("a row must have 1 to {} columns, and this has {}", max_cols, width.text());
  add({FitRule::Kind::positive, width, place, need});
  add({FitRule::Kind::at_most_max, width, place, need});
}

}  // namespace rowjit::detail
