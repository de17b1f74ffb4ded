// The sampler of a decode step.
#include <limits>

#include "ops/drawing.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

constexpr int mask_bits = 32;

Value bit_of_each_column(Value words) {
  ProgramBuilder& p = *words.builder;
  const Value word = spread(words, Size(mask_bits), Size::cols());
  const Value place = apply(Function::bitwise_and, {p.column_index(), p.integer(mask_bits - 1)});
  const Value shifted = apply(Function::shift_right, {word, place});
  return convert(Type::boolean, apply(Function::bitwise_and, {shifted, p.integer(1)}));
}

Value penalized(ProgramBuilder& p, Value x) {
  const Value zero = p.constant(0);
  const Value count = convert(Type::real, p.input("counts", p.input("request"))).named("count");
  const Value is_generated = less(zero, count);
  if (const auto given = parameter(p, "repetition_penalty")) {
    const Value penalty = where(less(zero, *given), *given, 1).named("penalty");
    Value is_seen = is_generated;
    if (p.has("prompt_mask")) {
      const Value is_prompt = bit_of_each_column(p.input("prompt_mask", p.input("request")));
      is_seen = apply(Function::either, {is_seen, is_prompt});
    }
    x = where(is_seen, where(less(zero, x), x / penalty, x * penalty), x);
  }
  if (const auto frequency = parameter(p, "frequency_penalty"))
    x = where(is_generated, x - count * *frequency, x);
  if (const auto presence = parameter(p, "presence_penalty"))
    x = where(is_generated, x - *presence, x);
  return x;
}

// Bans come last, so that they hold even for a logit or a penalty that is not finite.
Value processed_logits(ProgramBuilder& p) {
  const std::optional<Value> bias = p.optional_input("bias");
  Value x = bias ? p.input("logits") + *bias : p.input("logits");
  if (p.has("counts")) x = penalized(p, x);
  if (bias) x = where(equal(*bias, p.constant(-infinity)), -infinity, x);
  return p.has("mask") ? where(bit_of_each_column(p.input("mask")), x, -infinity) : x;
}

void output_logprobs(ProgramBuilder& p, Value token) {
  const Value logits = p.input("logits");
  const auto [max, sum] = row_max_sum_exp(logits);
  const Value log_sum = log(sum).named("log_sum");
  const Value chosen = pick(logits, token).named("chosen");
  p.output("logprob", chosen - max - log_sum);
  p.output("rank", row_integer_sum(apply(Function::greater_equal, {logits, chosen})));
  if (!p.has("top_n")) return;
  const Value best = top(logits, static_cast<int>(p.compiled_value("top_n").value()), false);
  p.output("top_tokens", best);
  p.output("top_logprobs", pick(logits, best) - max - log_sum);
}

// The maximum comes off before the temperature, which could take a logit out of range.
Value probabilities(Value x, const Filters& filters) {
  const double largest = std::numeric_limits<float>::max();
  const Value left = minimum(truncated(x, filters), x.builder->constant(largest));
  const Value inverse = 1 / filters.temperature.value();
  const Value rate = where(less(x.builder->constant(0), inverse), inverse, 1).named("rate");
  const Value finite_rate = minimum(maximum(rate, 0x1p-100), x.builder->constant(largest / 2));
  const auto [max, sum] = row_max_sum_exp(left, finite_rate);
  return exp((left - max) * finite_rate) * (1 / sum);
}

void define_sample(ProgramBuilder& p) {
  const Value x = processed_logits(p);
  const Filters filters{parameter(p, "temperature"), parameter(p, "top_k"), parameter(p, "top_p"),
                        parameter(p, "min_p"), p.has("joint")};
  const Value token = draw(x, filters, seed_of(p));
  p.output("token", token);
  output_logprobs(p, token);
  p.output("probabilities", probabilities(x, filters));
}

void require_top_n_fit(const Operation& operation, std::int64_t cols, std::int64_t top_n) {
  if (top_n > cols)
    reject("{}: top_n is {}, but a row has {}", operation.name, top_n, counted(cols, "column"));
}

std::vector<Operand> parameters(const Shapes& shapes) {
  const auto penalty = [](std::string name, double usual, std::string summary) {
    return needing("counts", optional_number(std::move(name), usual, std::move(summary)));
  };
  std::vector numbers{
      with_range(0, infinity, scalar_input("temperature", 1, "divides the logits; 0 is greedy")),
      with_range(-1, infinity,
                 with_dtype(DType::i64, optional_number("top_k", 0, "keeps so many; 0 or -1 all"))),
      with_range(0, 1, optional_number("top_p", 1, "keeps the fewest that have this mass")),
      with_range(0, 1, optional_number("min_p", 0, "keeps those with this share of the best's"))};
  return with_row_twins(
      shapes,
      joined(joined(numbers, seed_numbers()),
             {with_range(std::numeric_limits<float>::min(), infinity,
                         penalty("repetition_penalty", 1,
                                 "divides a seen token's logit, or multiplies a negative one")),
              penalty("frequency_penalty", 0, "is subtracted for each count"),
              penalty("presence_penalty", 0, "is subtracted once if there is a count")}));
}

std::vector<Operand> adjustments(const Shapes& shapes) {
  const auto words = [](std::string name, std::string summary) {
    Operand operand = tensor_input(std::move(name), Extent::matrix, std::move(summary));
    operand.dtypes = {DType::i32};
    return usually_absent(with_dtype(DType::i32, operand));
  };
  const auto by_request = [&](const Operand& operand, Size width) {
    return shapes.shaped(
        operand, {.axes = {"requests"}, .indexed = 0, .width = width, .is_zero_outside = true});
  };
  const Size packed = Size::cols() / mask_bits;
  return {usually_absent(shapes.matrix(tensor_input("bias", Extent::matrix, "is added first"))),
          shapes.shaped(words("mask", "a bit for each token, rounded up to words; 0 bans it"),
                        {.axes = {std::string(any_axes)}, .width = packed}),
          usually_absent(shapes.per_row(with_dtype(
              DType::i64, tensor_input("request", Extent::per_row, "its row of the two tables")))),
          needing("request",
                  by_request(words("counts", "how often each token was generated"), Size::cols())),
          needing("counts",
                  by_request(words("prompt_mask", "a bit for each token of the prompt"), packed))};
}

std::vector<Operand> results(const Shapes& shapes) {
  const auto of_row = [&](std::string name, DType dtype, std::string summary) {
    return usually_absent(shapes.per_row(
        with_dtype(dtype, tensor_output(std::move(name), Extent::per_row, std::move(summary)))));
  };
  const auto of_best = [&](std::string name, DType dtype, std::string summary) {
    const Operand best = tensor_output(std::move(name), Extent::matrix, std::move(summary));
    return needing("top_n",
                   usually_present(shapes.matrix(with_dtype(dtype, best), as_many_as("top_n"))));
  };
  return {usually_present(of_row("token", DType::i64, "-1 if the row has a NaN or only -inf")),
          of_row("logprob", DType::f32, "the token's, by the logits as they came"),
          of_row("rank", DType::i64, "how many of those are at least as large as the token's"),
          of_best("top_tokens", DType::i64, "the largest of those, from the best down"),
          of_best("top_logprobs", DType::f32, "their log-probabilities"),
          usually_absent(shapes.matrix(with_dtype(
              DType::f32, tensor_output("probabilities", Extent::matrix, "that it draws by"))))};
}

}  // namespace

std::vector<Operation> sample_operations() {
  const Shapes shapes({std::string(any_axes)});
  const std::vector leading{
      shapes.matrix(tensor_input("logits", Extent::matrix, "a column for each token")),
      usually_absent(with_range(0, max_winners, compiled_input("top_n", 0, "how many to report"))),
      switch_input("joint", "takes top_p of the whole row, and not of what top_k and min_p leave")};
  Operation sample{
      {"sample", "a token of each row, drawn from the softmax of what its filters leave",
       joined(joined(leading, adjustments(shapes)), joined(parameters(shapes), results(shapes)))},
      define_sample,
      require_one_twin};
  sample.require_number_fit = require_top_n_fit;
  sample.require_fit = [](std::int64_t cols) { require_drawable("sample", cols); };
  return {sample};
}

}  // namespace rowjit::detail
