#include <cmath>

#include "common/catch.hpp"
#include "ops/catalog/catalog.hpp"
#include "rowjit/rowjit.hpp"

namespace rowjit::detail {
namespace {

// Binding looks at addresses, and never through them.
alignas(16) std::array<std::byte, 1 << 16> memory;

View at(std::size_t byte, const Dims& shape, const Dims& strides = {}, DType dtype = DType::f32) {
  return {&memory[byte], dtype, shape, strides};
}

Binding bind_call(std::string_view op, ArgumentList arguments) {
  return {find_operation(op), arguments};
}

Binding bind_softmax(const View& x, const View& y) {
  return bind_call("softmax", {{"x", x}, {"y", y}});
}

std::string error_of(std::string_view op, ArgumentList arguments) {
  try {
    bind_call(op, arguments);
  } catch (const Error& error) {
    CHECK(error.kind() == ErrorKind::invalid_argument);
    return error.what();
  }
  return "no error";
}

TEST_CASE("column-major scales do not make a call one across its rows") {
  const Binding binding = bind_call("quantize", {{"x", at(0, {16, 256})},
                                                 {"y", at(16384, {16, 256}, {}, DType::e4m3)},
                                                 {"group_scale", at(32768, {16, 2}, {1, 16})}});
  CHECK(!binding.strided().empty());
  CHECK(!binding.across_axis());
}

TEST_CASE("several compiled numbers go from a call to its request, and back") {
  const Operation& route = find_operation("route");
  const auto signature = [&](int groups, int top_groups) {
    return bind_call("route", {{"logits", at(0, {12})},
                               {"k", 2},
                               {"groups", groups},
                               {"top_groups", top_groups},
                               {"weights", at(64, {2})},
                               {"experts", at(128, {2}, {}, DType::i64)}})
        .signature();
  };
  CHECK(signature(4, 3) != signature(4, 2));
  CHECK(route.options(signature(4, 3)).at("top_groups") == "3");
  for (const Signature& each : {signature(4, 3), signature(0, 0)})
    CHECK(route.signature(DType::f32, route.options(each)) == each);
}

TEST_CASE("a mask and the inputs that rows may share broadcast") {
  const auto offset_of_row_4 = [](const char* name, const Dims& shape) {
    const Binding binding = bind_call(
        "softmax", {{"x", at(0, {2, 3, 8})}, {"y", at(1024, {2, 3, 8})}, {name, at(2048, shape)}});
    return (binding.row_data(3, 4) - &memory[2048]) / 4;
  };
  CHECK(offset_of_row_4("mask", {8}) == 0);
  CHECK(offset_of_row_4("mask", {3, 8}) == 8);
  CHECK(offset_of_row_4("mask", {2, 1, 8}) == 8);
  CHECK(offset_of_row_4("temperature", {1}) == 0);
  CHECK(offset_of_row_4("temperature", {1, 3, 1}) == 1);
  CHECK(offset_of_row_4("temperature", {2, 3}) == 4);
  CHECK_THROWS_WITH(offset_of_row_4("mask", {2, 8}), containing("has shape (2, 8)"));
  CHECK_THROWS_WITH(offset_of_row_4("mask", {2, 3, 1}), containing("has 1 column"));
  // It might mean the first axis.
  CHECK_THROWS_WITH(offset_of_row_4("temperature", {3}), containing("has shape (3)"));
}

TEST_CASE("shapes that disagree name the axis and both operands") {
  const std::string op = Formula(R"(in x[batch, tokens, 2 * cols], scale[batch, cols / 2]
                                    out y = x[:cols / 2] * scale)",
                                 "f")
                             .op();
  const auto error_with = [&](const Dims& x, const Dims& scale) {
    return error_of(op, {{"x", at(0, x)}, {"scale", at(4096, scale)}, {"y", at(8192, {2, 3, 2})}});
  };
  CHECK(error_with({2, 3, 8}, {2, 2}) == "no error");
  CHECK(error_with({2, 3, 8}, {3, 2}) == "f: batch is 3 in scale, but 2 in x");
  CHECK(error_with({2, 3, 8}, {2}) == "f: scale has 1 axis, but is declared as [batch, cols / 2]");
  CHECK(error_with({2, 3, 8}, {2, 4}) ==
        "f: scale has 4 columns, x has 8; it must have cols / 2, which is 2");
  CHECK(error_with({2, 3, 7}, {2, 2}) == "f: x has 7 columns, which cannot be 2 * cols");
  CHECK(error_with({2, 3, 6}, {2, 2}) == "f:1:45: cols / 2 must be a whole number, but cols is 3");
}

TEST_CASE("a table has no gradient, and cannot overlap an output") {
  const Formula formula("in x[rows, cols], t[n, cols], i[rows]: i32\nout y = x * t[i]");
  CHECK_THAT(error_of(formula.backward_op(), {{"dt", at(0, {4, 8})}}),
             containing("t is a table that is read by index, so it has no gradient"));
  CHECK_THAT(error_of(formula.op(), {{"x", at(0, {2, 8})},
                                     {"t", at(1024, {4, 8})},
                                     {"i", at(512, {2}, {}, DType::i32)},
                                     {"y", at(1088, {2, 8})}}),
             containing("y overlaps t"));
}

TEST_CASE("axes merge where every operand allows it") {
  CHECK(bind_softmax(at(0, {2, 1, 3, 8}), at(1024, {2, 1, 3, 8})).axes().size() == 1);
  CHECK(bind_softmax(at(0, {2, 3, 8}, {8, 16, 1}), at(1024, {2, 3, 8})).axes().size() == 2);
  CHECK(bind_softmax(at(0, {8}), at(1024, {8})).rows() == 1);
  CHECK(bind_softmax({nullptr, DType::f32, {3, 0, 8}}, {nullptr, DType::f32, {3, 0, 8}}).rows() ==
        0);
}

TEST_CASE("a wrong operand is named") {
  const View x = at(0, {2, 8});
  const View y = at(1024, {2, 8});
  const auto with_y = [&](const View& wrong) {
    return error_of("softmax", {{"x", x}, {"y", wrong}});
  };
  CHECK(with_y(at(1024, {2, 7})) == "softmax: y has 7 columns, x has 8");
  CHECK_THAT(with_y(at(1024, {3, 8})), containing("y has shape (3, 8); for x of shape (2, 8)"));
  CHECK_THAT(error_of("rms_norm", {{"x", x}, {"y", y}, {"weight", at(2048, {8}, {2})}}),
             containing("weight has stride 2 along its last axis"));
  CHECK_THAT(with_y(at(1024, {2, 8}, {1})), containing("but strides (1)"));
  CHECK_THAT(with_y(at(1024, {2, 8}, {}, DType::i32)), containing("y is i32"));
  CHECK_THAT(with_y(at(1026, {2, 8})), containing("not a multiple of its element size"));
  CHECK_THAT(with_y({nullptr, DType::f32, {2, 8}}), containing("y is a null pointer"));
  CHECK(with_y({}) == "softmax: y is missing");

  CHECK_THAT(error_of("softmax", {{"x", x}, {"y", ConstView(y)}}), containing("y is an output"));
  CHECK_THAT(error_of("softmax", {{"x", x}, {"x", x}}), containing("x is given twice"));
  CHECK_THAT(error_of("softmax", {{"x", 1.0}}), containing("x must be a tensor"));
  CHECK_THAT(error_of("softmax", {{"x", x}, {"scale", x}}), containing("scale must be a number"));
  CHECK_THAT(error_of("softmax", {{"x", x}, {"scale", 1e39}}), containing("finite in f32"));
  CHECK_THAT(error_of("softmax", {{"x", x}, {"scale", std::nan("")}}), containing("finite in f32"));
  CHECK_THAT(error_of("softmax", {{"x", x}, {"scael", 2}}), containing("did you mean 'scale'?"));
  CHECK_THAT(error_of("rms_norm", {{"x", x}, {"weight", at(512, {7})}}),
             containing("must have (8)"));
  CHECK_THAT(error_of("rms_norm", {{"x", x}, {"weight_offset", 1}}), containing("needs weight"));
  CHECK_THAT(error_of("cross_entropy", {{"x", x}, {"target", at(512, {2})}}),
             containing("i32 or i64"));
  CHECK_THAT(error_of("cross_entropy",
                      {{"x", x}, {"target", at(512, {2}, {}, DType::i32)}, {"ignore_index", 0.5}}),
             containing("must be a 64-bit integer"));
}

TEST_CASE("impossible shapes are refused") {
  const auto with_x = [](const View& x) { return error_of("softmax", {{"x", x}}); };
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  CHECK_THAT(with_x(at(0, {})), containing("x has no axes"));
  CHECK_THAT(with_x(at(0, {2, 0})), containing("1 to 2147483647 columns, not 0"));
  CHECK_THAT(with_x(at(0, {huge})), containing("1 to 2147483647 columns"));
  CHECK_THAT(with_x(at(0, {-1, 8})), containing("impossible shape"));
  CHECK_THAT(with_x(at(0, {huge, huge, 8})), containing("impossible shape"));
  CHECK_THAT(with_x(at(0, {huge, 8}, {huge, 1})), containing("impossible strides"));
  CHECK_THROWS_WITH(Dims({1, 1, 1, 1, 1, 1, 1, 1, 1}), containing("the limit is 8"));
}

TEST_CASE("a per-row tensor may keep the reduced axis") {
  CHECK_NOTHROW(bind_call("sum", {{"x", at(0, {2, 3, 8})}, {"y", at(1024, {2, 3})}}));
  CHECK_NOTHROW(bind_call("sum", {{"x", at(0, {2, 3, 8})}, {"y", at(1024, {2, 3, 1})}}));
  CHECK_THAT(error_of("sum", {{"x", at(0, {2, 3, 8})}, {"y", at(1024, {6})}}),
             containing("(2, 3)"));
}

TEST_CASE("an output may be an input, or interleave with one, but not overlap it") {
  const View x = at(0, {4, 8});
  CHECK_NOTHROW(bind_softmax(x, x));
  CHECK_NOTHROW(bind_softmax(at(0, {4, 8}, {16, 1}), at(32, {4, 8}, {16, 1})));
  CHECK_THROWS_WITH(bind_softmax(x, at(32, {4, 8})), containing("y overlaps x"));
  CHECK_THROWS_WITH(bind_softmax(x, at(0, {4, 8}, {16, 1})), containing("y overlaps x"));
  CHECK_THROWS_WITH(bind_softmax(x, at(0, {4, 8}, {}, DType::f16)), containing("y overlaps x"));
  CHECK_THROWS_WITH(bind_softmax(x, at(1024, {4, 8}, {0, 1})), containing("make its rows overlap"));
  CHECK_THROWS_WITH(bind_softmax(at(0, {2, 2, 4}), at(1024, {2, 2, 4}, {16, 16, 1})),
                    containing("make its rows overlap"));
  CHECK_THROWS_WITH(check("softmax", {{"x", x}, {"y", x}}), containing("needs a copy of x"));
  CHECK_THROWS_WITH(bind_call("sum", {{"x", x}, {"y", at(0, {4})}}), containing("y overlaps x"));
}

TEST_CASE("scratch is bounded, and apart from the tensors") {
  CHECK(norm_backward_scratch_bytes({4, 8192, 4096}) == 32U << 20);
  CHECK(norm_backward_scratch_bytes({2048, 4096}, 2048) == 64U << 20);
  CHECK_THROWS_WITH(cross_entropy_scratch_bytes({-1, 8}), containing("impossible shape"));
  CHECK_THAT(error_of("softmax", {{"x", at(0, {4, 8})},
                                  {"y", at(1024, {4, 8})},
                                  {"scratch", Scratch{&memory[1008], 32}}}),
             containing("scratch overlaps y"));
}

TEST_CASE("class weights are the same for all rows") {
  CHECK_THROWS_WITH(request_for("cross_entropy", {{"x", at(0, {4, 8})},
                                                  {"target", at(512, {4}, {}, DType::i32)},
                                                  {"class_weight", at(1024, {4, 8})},
                                                  {"loss", at(2048, {4})}}),
                    containing("class_weight must have shape (8)"));
}

TEST_CASE("the alignment class follows from addresses, strides and dtypes") {
  const auto class_of = [](const View& x, const View& y, std::size_t weight = 8192) {
    const View weights = at(weight, {x.shape[1]}, {}, DType::f16);
    return request_for("rms_norm", {{"x", x}, {"y", y}, {"weight", weights}}).alignment;
  };
  CHECK(class_of(at(0, {4, 8}), at(1024, {4, 8}, {12, 1})) == Alignment::aligned);
  CHECK(class_of(at(0, {4, 8}), at(1032, {4, 8}, {}, DType::f16), 8200) == Alignment::aligned);
  CHECK(class_of(at(0, {4, 9}), at(1024, {4, 9})) == Alignment::shifted);
  CHECK(class_of(at(4, {4, 8}), at(1026, {4, 8}, {}, DType::f16)) == Alignment::shifted);
  CHECK(class_of(at(0, {4, 8}), at(1024, {4, 8}), 8194) == Alignment::shifted);
  CHECK(class_of(at(4, {4, 8}), at(1024, {4, 8})) == Alignment::unaligned);
  CHECK(class_of(at(0, {4, 9}, {12, 1}), at(1024, {4, 9})) == Alignment::unaligned);
}

}  // namespace
}  // namespace rowjit::detail
