// All that lies between a packed QKV projection and attention. A row is one head of one token.
#include <limits>

#include "ops/rotation.hpp"
#include "ops/shapes.hpp"
#include "rowjit/calls.hpp"

namespace rowjit::detail {
namespace {

// With both limits, an entry's number stays exact even in float64. No cache has that many slots.
constexpr std::int64_t most_heads = 1 << 16;
constexpr std::int64_t slot_limit = std::int64_t{1} << 36;

// Where a row lies among the heads of the keys, and among those of the values.
struct HeadPlace {
  explicit HeadPlace(ProgramBuilder& p) {
    const Value q_heads = p.input("q_heads");
    const Value kv_heads = p.input("kv_heads");
    const Value head = apply(Function::modulo, {row_number(p), q_heads + kv_heads + kv_heads});
    key = (head - q_heads).named("key_head");
    value = (key - kv_heads).named("value_head");
  }

  Value key;
  Value value;
};

Value normalized_head(ProgramBuilder& p, Value x, Value is_query) {
  if (!p.has("q_weight")) return x;
  const Value mean_square = row_mean(x * x);
  const Value rstd = rsqrt(mean_square + p.input("eps")).named("rstd");
  const Value q_weight = p.input("q_weight");
  const Value weight = where(is_query, q_weight, p.input("k_weight"));
  const Value normalized = x * rstd;
  return normalized * (p.has("weight_offset") ? weight + p.input("weight_offset") : weight);
}

// A row goes to one cache at most, so one product serves both.
Value scaled_for_cache(ProgramBuilder& p, Value y, Value turns) {
  if (!p.has("k_scale") && !p.has("v_scale")) return y;
  const auto scale = [&](const char* name) {
    return p.optional_input(name).value_or(p.constant(1));
  };
  const Value k_scale = scale("k_scale");
  return y * (1 / where(turns, k_scale, scale("v_scale")));
}

// `kind` is k or v. Any other head gets an index that writes nothing.
void write_cache(ProgramBuilder& p, const std::string& kind, Value values, Value head) {
  if (!p.has(kind + "_cache")) return;
  const Value kv_heads = p.input("kv_heads");
  // The product of a wild slot must not wrap around into the cache.
  const Value not_below = maximum(p.input("slot"), p.integer(-1));
  const Value slot = minimum(not_below, p.integer(slot_limit));
  const Value is_own = is_within(head, kv_heads);
  const Value entry = slot * kv_heads + head;
  p.output(kind + "_cache", values, where(is_own, entry, p.integer(-1)).named(kind + "_entry"));
}

void define_norm_rotary_cache(ProgramBuilder& p) {
  const HeadPlace head(p);
  const Value x = p.input("qkv");
  const Value position = p.input("position");
  const Value cos = p.input("cos", position);
  const Value sin = p.input("sin", position);
  const Value is_query = less(head.key, p.integer(0)).named("is_query");
  const Value turned = rotated(p, normalized_head(p, x, is_query), cos, sin);
  const Value turns = less(head.value, p.integer(0)).named("turns");
  const Value y = where(turns, turned, x);
  p.output("y", y);
  const Value cached = scaled_for_cache(p, y, turns);
  write_cache(p, "k", cached, head.key);
  write_cache(p, "v", cached, head.value);
}

// A tensor that `needs` another takes its dtype by default, and must come after it. These do not.
void require_companions(const Operation& operation, std::int64_t /*cols*/,
                        const Signature& signature) {
  for (const auto& [operand, needed] : {std::pair{"q_weight", "k_weight"},
                                        {"k_cache", "slot"},
                                        {"v_cache", "slot"},
                                        {"k_scale", "k_cache"},
                                        {"v_scale", "v_cache"}}) {
    if (operation.has(signature, operand) && !operation.has(signature, needed))
      reject("{}: {} needs {}", operation.name, operand, needed);
  }
  const bool has_cache = operation.has(signature, "k_cache") || operation.has(signature, "v_cache");
  if (operation.has(signature, "slot") && !has_cache)
    reject("{}: slot needs k_cache or v_cache", operation.name);
}

void validate_heads(const Operation& operation, const Binding& binding) {
  const auto number = [&](std::string_view name) {
    const auto is_named = [&](const BoundOperand& bound) { return bound.operand->name == name; };
    return std::ranges::find_if(binding.operands(), is_named)->integer;
  };
  const std::int64_t kv_heads = number("kv_heads");
  const std::int64_t heads = number("q_heads") + 2 * kv_heads;
  if (binding.last_axis_size() != heads) {
    reject("{}: qkv has {}, but q_heads + 2 * kv_heads is {}", operation.name,
           counted(binding.last_axis_size(), "head"), heads);
  }
  for (const BoundOperand& bound : binding.operands()) {
    const bool is_cache = is_table(*bound.operand) && bound.operand->role == Role::output;
    if (!is_cache || kv_heads == 0 || bound.entries % kv_heads == 0) continue;
    reject("{}: {} has {}; it must have kv_heads, which is {}, for each slot", operation.name,
           bound.operand->name, counted(bound.entries, "row"), kv_heads);
  }
}

Operand head_count(std::string name, std::string summary) {
  const double no_default = std::numeric_limits<double>::quiet_NaN();
  return with_range(
      0, most_heads,
      with_dtype(DType::i64, scalar_input(std::move(name), no_default, std::move(summary))));
}

std::vector<Operand> norm_rotary_cache_operands() {
  const Shapes shapes({"tokens", "heads"});
  const auto per_token = [&](std::string name, DType dtype, std::string summary) {
    const Operand operand = tensor_input(std::move(name), Extent::per_row, std::move(summary));
    return shapes.shaped(with_dtype(dtype, operand), {.axes = {"tokens"}});
  };
  const auto angles = [&](std::string name) {
    return Shapes::reread(
        shapes.shaped(tensor_input(std::move(name), Extent::matrix, "of each pair's angle"),
                      {.axes = {"positions"}, .indexed = 0},
                      {Size::cols() / 2, Size(-1) / 2, "(cols - unrotated) / 2"}));
  };
  const auto weight = [&](std::string name, std::string summary) {
    return shapes.per_column(tensor_input(std::move(name), Extent::per_column, std::move(summary)));
  };
  const auto scale = [&](const std::string& kind) {
    Operand operand =
        per_token(kind + "_scale", DType::f32, "divides what goes to " + kind + "_cache");
    operand.dtypes = {DType::f32};
    return usually_absent(shareable(operand));
  };
  const auto cache = [&](std::string name) {
    Operand operand = tensor_output(std::move(name), Extent::matrix,
                                    "written at slot * kv_heads + head; may be fp8");
    operand.dtypes = {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2};
    return usually_present(shapes.table(operand, "entries"));
  };
  return {
      shapes.matrix(
          tensor_input("qkv", Extent::matrix, "the heads of the queries, keys and values")),
      unrotated_operand(),
      head_count("q_heads", "how many heads are queries"),
      head_count("kv_heads", "how many are keys, and how many values"),
      per_token("position", DType::i64, "a row of cos and sin"),
      angles("cos"),
      angles("sin"),
      interleaved_operand(),
      usually_absent(weight("q_weight", "of the queries' RMS norm; without it there is no norm")),
      needing("q_weight", usually_present(weight("k_weight", "of the keys' RMS norm"))),
      needing("q_weight", scalar_input("eps", RmsNormOptions{}.eps, "added under the square root")),
      needing("q_weight", optional_number("weight_offset", 0, "added to the weights in fp32")),
      usually_present(
          per_token("slot", DType::i64, "of the caches; one outside them writes nothing")),
      scale("k"),
      scale("v"),
      shapes.matrix(tensor_output("y", Extent::matrix, "the result, with the values unchanged")),
      cache("k_cache"),
      cache("v_cache")};
}

}  // namespace

std::vector<Operation> norm_rotary_cache_operations() {
  Operation operation{
      {"norm_rotary_cache",
       "normalizes and rotates queries and keys, and writes keys and values to a paged cache",
       norm_rotary_cache_operands()},
      define_norm_rotary_cache,
      validate_heads};
  operation.require_number_fit = require_whole_pairs;
  operation.rows_are_heads = true;
  operation.require_signature_fit = require_companions;
  return {operation};
}

}  // namespace rowjit::detail
