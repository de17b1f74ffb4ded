#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <numbers>
#include <utility>

#include "lang/draws.hpp"
#include "lang/lexer.hpp"
#include "lang/sizes.hpp"
#include "support/arithmetic.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

using Symbols = std::initializer_list<std::string_view>;

const Symbols comparisons{"==", "!=", "<", "<=", ">", ">="};

Piece hexadecimal_of(const Token& token) {
  std::uint64_t value = 0;
  const char* const end = token.text.data() + token.text.size();
  const auto result = std::from_chars(token.text.data() + 2, end, value, 16);
  if (result.ptr != end || result.ec == std::errc::invalid_argument) {
    fault_at(token.place, "{} is not a number", token.describe());
  }
  if (result.ec != std::errc{} || value >> 53 != 0) {
    fault_at(token.place, "{} is too large; an integer must be below 2^53", token.describe());
  }
  return {Piece::Kind::integer, token.place, {}, static_cast<double>(value)};
}

Piece number_of(const Token& token) {
  if (token.text.starts_with("0x")) return hexadecimal_of(token);
  double value = 0;
  const char* const end = token.text.data() + token.text.size();
  const auto result = std::from_chars(token.text.data(), end, value);
  if (result.ptr != end) fault_at(token.place, "{} is not a number", token.describe());
  if (result.ec != std::errc{} || std::isinf(static_cast<float>(value))) {
    fault_at(token.place, "{} is out of the range of f32", token.describe());
  }
  const bool is_whole = token.text.find_first_of(".eE") == std::string_view::npos && value < 0x1p53;
  return {is_whole ? Piece::Kind::integer : Piece::Kind::real, token.place, {}, value};
}

// Recursive descent, with Python's order of operators.
class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text), token_(lexer_.next()) {}

  Syntax parse() && {
    for (skip_line_ends(); token_.kind != Token::Kind::text_end; skip_line_ends()) {
      statement();
      if (token_.kind < Token::Kind::line_end) refuse("the end of the line");
    }
    return std::move(syntax_);
  }

 private:
  Token advance() { return std::exchange(token_, lexer_.next()); }

  void skip_line_ends() {
    while (token_.kind == Token::Kind::line_end) advance();
  }

  bool is_at(Symbols symbols) const {
    return token_.kind == Token::Kind::symbol && std::ranges::count(symbols, token_.text) != 0;
  }

  bool accept(std::string_view symbol) {
    const bool is_there = is_at({symbol});
    if (is_there) advance();
    return is_there;
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    fault_at(token_.place, "expected {}, but found {}", wanted, token_.describe());
  }

  void expect(std::string_view symbol) {
    if (!accept(symbol)) refuse(quote(symbol));
  }

  Token expect(Token::Kind kind, std::string_view wanted) {
    if (token_.kind != kind) refuse(wanted);
    return advance();
  }

  void statement() {
    if (accept("in")) return inputs();
    Statement& statement = accept("out") ? output() : start(std::nullopt);
    expect("=");
    disjunction();
    statement.value = std::exchange(pieces_, {});
    sizes_[statement.name] = statement.role ? std::nullopt : size_in(statement.value, sizes_);
    inputs_.erase(statement.name);
  }

  void inputs() {
    for (;;) {
      Statement& input = start(Role::input);
      if (is_at({"["})) input.shape = declaration();
      // It reads best beside the shape, but people will put it after the dtype too.
      bool is_optional = accept_optional(input);
      dtype(input);
      is_optional = is_optional || accept_optional(input);
      if (is_optional) {
        if (!accept("=")) refuse("'=', and the value for a call that leaves it out");
        disjunction();
        input.value = std::exchange(pieces_, {});
      } else if (is_at({"="})) {
        if (input.shape)
          fault_at(token_.place,
                   "only a scalar can have a default, or a tensor with '?' after its shape");
        advance();
        input.default_value = default_value();
      }
      sizes_[input.name] = std::nullopt;
      inputs_[input.name] = syntax_.size() - 1;
      if (!accept(",")) return;
      skip_line_ends();
    }
  }

  bool accept_optional(const Statement& input) {
    if (is_at({"?"}) && !input.shape) {
      fault_at(token_.place, "a number needs no '?'; a default is enough to make it optional");
    }
    return accept("?");
  }

  double default_value() {
    const double sign = accept("-") ? -1 : 1;
    if (sign > 0) accept("+");
    if (token_.kind == Token::Kind::number) return sign * number_of(advance()).number;
    // A default of NaN stands for none.
    if (token_.text == "nan")
      fault_at(token_.place, "a default cannot be nan; pass it in the call");
    if (token_.text != "inf" && token_.text != "pi") refuse("a number");
    return sign * (advance().text == "pi" ? std::numbers::pi : infinity);
  }

  Statement& start(std::optional<Role> role) {
    const Token name = expect(Token::Kind::name, role ? "a name" : "'in', 'out' or a name");
    if (role && ++operands_ > max_formula_operands) {
      fault_at(name.place, "a formula may have at most {} inputs and outputs",
               max_formula_operands);
    }
    return syntax_.emplace_back(Statement{role, name.place, std::string(name.text)});
  }

  Statement& output() {
    Statement& statement = start(Role::output);
    if (is_at({"["})) statement.shape = declaration();
    dtype(statement);
    return statement;
  }

  void dtype(Statement& statement) {
    if (!accept(":")) return;
    const Token name = expect(Token::Kind::name, "a dtype");
    try {
      statement.dtype = parse_dtype(name.text);
    } catch (const Error& error) {
      fault_at(name.place, "{}", error.what());
    }
  }

  Token peek() const { return Lexer(lexer_).next(); }

  Declaration declaration() {
    advance();
    Declaration shape;
    do {
      if (shape.form.width)
        fault_at(token_.place, "the row's own axis, {}, must come last", shape.form.width->text());
      is_at_axis() ? axis(shape) : width(shape);
    } while (accept(","));
    expect("]");
    return shape;
  }

  // A name by itself is that of an axis, unless it stands for a size. But in a shape, rows and cols
  // are never a user's names.
  bool is_at_axis() const {
    if (token_.kind != Token::Kind::name || token_.text == "cols") return false;
    const Token next = peek();
    if (next.kind == Token::Kind::symbol && next.text != "," && next.text != "]") return false;
    const auto known = sizes_.find(std::string(token_.text));
    return token_.text == any_axes || next.text != "]" || known == sizes_.end() || !known->second;
  }

  void axis(Declaration& shape) {
    const Token name = advance();
    if (shape.form.has(name.text)) fault_at(name.place, "the axis {} comes twice", name.text);
    shape.form.axes.emplace_back(name.text);
    if (shape.form.axes.size() >= Dims::max_rank)
      fault_at(name.place, "a shape may name at most {} axes before the row's own",
               Dims::max_rank - 1);
    if (token_.text != "at") return;
    const Place place = advance().place;
    if (shape.form.indexed) fault_at(place, "only one axis can have an index");
    if (name.text == any_axes)
      fault_at(place,
               "rows may stand for several axes; give the one that has an index a name of its own");
    shape.form.indexed = shape.form.axes.size() - 1;
    disjunction();
    shape.index = std::exchange(pieces_, {});
  }

  void width(Declaration& shape) {
    if (is_at({"]", ","})) refuse("an axis or a width");
    const auto own = std::exchange(sizes_["cols"], WrittenSize{});
    const WrittenSize written = size("a width", true);
    sizes_["cols"] = own;
    shape.form.width = written.size;
    shape.rounds_up = written.rounds_up;
  }

  WrittenSize size(std::string_view what, bool may_round = false) {
    const Place place = token_.place;
    const std::size_t first = pieces_.size();
    nested(&Parser::disjunction);
    return take_size(place, first, what, may_round);
  }

  // Takes the pieces from `first` on off the expression.
  WrittenSize take_size(Place place, std::size_t first, std::string_view what, bool may_round) {
    const std::optional<WrittenSize> written = size_in(std::span(pieces_).subspan(first), sizes_);
    if (!written)
      fault_at(
          place,
          "{} must be made of cols and numbers below 2^31, with + - * and /, as in cols / 2 - 8",
          what);
    pieces_.resize(first);
    std::vector<Size> whole = written->quotients;
    if (!written->rounds_up || !may_round) whole.push_back(written->size);
    for (const Size& each : whole) {
      syntax_.back().rules.push_back(
          {FitRule::Kind::whole, each, place, formatted("{} must be a whole number", each.text())});
    }
    return *written;
  }

  void call(const Token& name, std::size_t arguments) {
    if (++steps_ > max_formula_steps) {
      fault_at(name.place, "a formula may have at most {} operators and calls", max_formula_steps);
    }
    pieces_.push_back({Piece::Kind::call, name.place, std::string(name.text), 0, arguments});
  }

  using Production = void (Parser::*)();

  void nested(Production rule) {
    if (++depth_ > max_formula_nesting) {
      fault_at(token_.place, "expressions may nest at most {} deep", max_formula_nesting);
    }
    (this->*rule)();
    --depth_;
  }

  void chain(Symbols symbols, Production operand) {
    for ((this->*operand)(); is_at(symbols);) {
      const Token symbol = advance();
      skip_line_ends();
      (this->*operand)();
      call(symbol, 2);
    }
  }

  void prefixed(Symbols symbols, Production itself, Production otherwise) {
    if (!is_at(symbols)) return (this->*otherwise)();
    const Token prefix = advance();
    nested(itself);
    call(prefix, 1);
  }

  void disjunction() { chain({"or"}, &Parser::conjunction); }
  void conjunction() { chain({"and"}, &Parser::negation); }
  void negation() { prefixed({"not"}, &Parser::negation, &Parser::comparison); }

  void comparison() {
    bitwise_or();
    if (!is_at(comparisons)) return;
    const Token symbol = advance();
    skip_line_ends();
    bitwise_or();
    call(symbol, 2);
    if (is_at(comparisons))
      fault_at(token_.place,
               "comparisons do not chain; join them with 'and', or put each in parentheses");
  }

  void bitwise_or() { chain({"|"}, &Parser::bitwise_and); }
  void bitwise_and() { chain({"&"}, &Parser::shift); }
  void shift() { chain({"<<", ">>"}, &Parser::sum); }
  void sum() { chain({"+", "-"}, &Parser::product); }
  void product() { chain({"*", "/", "//", "%"}, &Parser::signed_power); }

  void signed_power() {
    accept("+");
    prefixed({"-", "~"}, &Parser::signed_power, &Parser::power);
  }

  void power() {
    atom();
    while (is_at({"["})) subscript();
    if (!is_at({"**", "^"})) return;
    const Token symbol = advance();
    skip_line_ends();
    nested(&Parser::signed_power);
    call(symbol, 2);
  }

  void atom() {
    if (token_.kind == Token::Kind::number) return pieces_.push_back(number_of(advance()));
    if (is_at({"("})) {
      const Place opening = advance().place;
      nested(&Parser::disjunction);
      return close(opening);
    }
    const Token name = expect(Token::Kind::name, "a value");
    if (!is_at({"("}))
      return pieces_.push_back({Piece::Kind::name, name.place, std::string(name.text)});
    const Place opening = advance().place;
    std::size_t count = 0;
    std::optional<Size> by;
    std::optional<Size> last;
    std::vector<std::string> keywords;
    do {
      if (is_at({")"})) break;
      if (by) refuse("')' after by=");
      if (token_.kind == Token::Kind::name && peek().text == "=") {
        const Token keyword = advance();
        advance();
        if (keyword.text == "by") {
          by = size("by=").size;
          continue;
        }
        require_keyword(name.text, keyword.text, keyword.place, keywords);
        keywords.emplace_back(keyword.text);
        nested(&Parser::disjunction);
        ++count;
      } else if (!keywords.empty()) {
        refuse(formatted("a keyword after {}=", keywords.back()));
      } else if (!last && size_position(name.text) == count) {
        last = size(formatted("the last argument of {}", name.text), name.text == "scatter").size;
      } else {
        nested(&Parser::disjunction);
        ++count;
      }
    } while (accept(","));
    close(opening);
    call(name, count);
    pieces_.back().by = by;
    pieces_.back().size = last;
    pieces_.back().keywords = std::move(keywords);
  }

  // Of the argument that is a size, if the function has one.
  static std::optional<std::size_t> size_position(std::string_view function) {
    if (function == "top" || function == "repeat") return 1;
    return function == "scatter" ? std::optional<std::size_t>(2) : std::nullopt;
  }

  void subscript() {
    const Token opening = advance();
    const Place place = token_.place;
    const std::size_t first = pieces_.size();
    if (!is_at({":"})) nested(&Parser::disjunction);
    if (!accept(":")) return entry(opening, first);
    Piece slice{Piece::Kind::slice, opening.place, {}, 1, 1};
    if (pieces_.size() > first)
      slice.size = take_size(place, first, "the start of a slice", false).size;
    if (!is_at({":", "]", ","})) slice.stop = size("the end of a slice").size;
    if (accept(":") && !is_at({"]"})) {
      const Place at = token_.place;
      const Size step = size("the step of a slice").size;
      if (!step.is_constant() || step.number() < 1)
        fault_at(at, "the step of a slice must be a number of at least 1");
      slice.number = static_cast<double>(step.number());
    }
    if (is_at({","}))
      fault_at(token_.place,
               "a slice is of the row, so it names no other axis, as in x[:cols / 2]");
    expect("]");
    call(opening, 1);
    pieces_.back() = slice;
  }

  // The pieces from `first` on are its index, and the one before them names the table.
  void entry(const Token& opening, std::size_t first) {
    const Piece table = pieces_[first - 1];
    const bool is_name = table.kind == Piece::Kind::name;
    const auto input = is_name ? inputs_.find(table.name) : inputs_.end();
    std::optional<Declaration>* shape =
        input != inputs_.end() ? &syntax_[input->second].shape : nullptr;
    if (shape == nullptr || !*shape || (*shape)->form.axes.empty() ||
        (*shape)->form.axes[0] == any_axes || !(*shape)->index.empty()) {
      fault_at(opening.place,
               "to take one column, write pick({}, column); only an input whose first axis has a "
               "name of its own can be read by index",
               is_name ? table.name : "x");
    }
    if (is_at({","})) fault_at(token_.place, "only one axis can have an index");
    expect("]");
    (*shape)->form.indexed = 0;
    pieces_.erase(pieces_.begin() + static_cast<std::ptrdiff_t>(first) - 1);
    call(opening, 1);
    pieces_.back() = {Piece::Kind::entry, table.place, table.name, 0, 1};
  }

  void close(Place opening) {
    if (!accept(")")) refuse(formatted("')' for the '(' at {}:{}", opening.line, opening.column));
  }

  Lexer lexer_;
  Token token_;
  Syntax syntax_;
  std::vector<Piece> pieces_;
  KnownSizes sizes_{{"cols", WrittenSize{}}};
  std::map<std::string, std::size_t> inputs_;  // their statements, while the names are theirs
  std::size_t operands_ = 0;
  std::size_t steps_ = 0;
  int depth_ = 0;
};

}  // namespace

Syntax parse_formula(std::string_view text) { return Parser(text).parse(); }

}  // namespace rowjit::detail
