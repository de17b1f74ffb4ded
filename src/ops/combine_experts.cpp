// Brings each token's rows back from the experts that they were sent to.
#include "ops/shapes.hpp"

namespace rowjit::detail {
namespace {

// Each has its own loads in the kernel.
constexpr int most_experts = 32;

Value weighted_row(ProgramBuilder& p, std::int64_t place) {
  const auto own = [&](const char* name) {
    return p.add(action::Pick{}, {p.input(name), p.integer(place)});
  };
  const Value slot = own("slot");
  const Value is_unused = less(slot, p.integer(0));
  const Value row = where(is_unused, 0, p.input("x", slot));
  return row * where(is_unused, 0, own("weight"));
}

void define_combine(ProgramBuilder& p) {
  const auto k = static_cast<std::int64_t>(p.compiled_value("k").value());
  Value sum = weighted_row(p, 0);
  for (std::int64_t place = 1; place < k; ++place) sum = sum + weighted_row(p, place);
  p.output("y", sum);
}

}  // namespace

std::vector<Operation> combine_experts_operations() {
  const Shapes shapes({std::string(any_axes)});
  const auto per_expert = [&](std::string name, DType dtype, std::string summary) {
    return shapes.matrix(
        with_dtype(dtype, tensor_input(std::move(name), Extent::matrix, std::move(summary))),
        as_many_as("k"));
  };
  return {{{"combine_experts",
            "y = the sum of weight * x[slot] over a token's k experts",
            {shapes.table(tensor_input("x", Extent::matrix, "the experts' outputs"), "slots"),
             with_range(1, most_experts, compiled_input("k", 1, "how many experts a token has")),
             per_expert("slot", DType::i32, "a row of x; a negative one adds nothing"),
             per_expert("weight", DType::f32, "multiplies that row"),
             shapes.matrix(tensor_output("y", Extent::matrix, "the result"))}},
           define_combine}};
}

}  // namespace rowjit::detail
