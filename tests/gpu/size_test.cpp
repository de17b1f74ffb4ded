// Sizes past 32 bits. These take about 13 GiB of GPU memory.
#include <array>
#include <cmath>

#include "gpu/fixtures.hpp"

namespace rowjit::testing {
namespace {

TEST_CASE("rows that lie more than 2^31 elements in", "[size]") {
  const Matrix x = Matrix(DType::bf16, 8200, 262208).randomize(1);
  const Matrix y(DType::bf16, 8200, 262208);
  const Matrix alone(DType::bf16, 3, 262208);
  const Kernel kernel = default_runtime().kernel({"softmax", 262208, DType::bf16});
  kernel.launch({{"x", x.view()}, {"y", y.view()}}, gpu().stream());
  kernel.launch({{"x", x.rows(8197, 3)}, {"y", alone.view()}}, gpu().stream());
  CHECK(same_bits(y.rows(8197, 3), alone.view()));
  CHECK(is_right("softmax", x.rows(8199, 1), y.rows(8199, 1)));
}

TEST_CASE("a stride of more than 2^32 elements", "[size]") {
  constexpr std::int64_t stride = (std::int64_t{1} << 32) + 1024;
  const Matrix x = Matrix(DType::f16, stride / 1024 + 1, 1024).randomize(1);
  const Matrix y(DType::f16, 2, 1024);
  rms_norm({x.view().data, DType::f16, {2, 1024}, {stride, 1}}, y.view(),
           {.stream = gpu().stream()});
  CHECK(is_right("rms_norm", x.rows(stride / 1024, 1), y.rows(1, 1)));
}

TEST_CASE("more rows than one launch takes", "[size]") {
  constexpr std::int64_t rows = (std::int64_t{1} << 31) + 1000;
  const Matrix x = Matrix(DType::f16, rows, 1).randomize(1);
  const Matrix y(DType::f16, rows, 1);
  max(x.view(), y.view(), {.stream = gpu().stream()});
  CHECK(same_bits(x.rows(0, 2000), y.rows(0, 2000)));
  CHECK(same_bits(x.rows(rows - 2000, 2000), y.rows(rows - 2000, 2000)));
}

TEST_CASE("of many long rows, those with an ignored target are not read", "[size]") {
  // Each later row lies gigabytes past the first, where there is no memory.
  constexpr std::int64_t count = 200;
  const Matrix x = Matrix(DType::f32, 1, 50000).randomize(1);
  const View rows{x.view().data, DType::f32, {count, 50000}, {std::int64_t{1} << 34, 1}};
  const Matrix targets(DType::i32, count, 1);
  std::vector<std::int32_t> values(count, 7);
  values.front() = 5;
  gpu().upload(targets.view().data, std::as_bytes(std::span(values)));
  const Matrix loss(DType::f32, count, 1);
  const Matrix dx(DType::f32, count, 50000);
  for (const View& gradient : {View{}, dx.view()}) {
    cross_entropy(rows, targets.view(), loss.view(),
                  {.ignore_index = 7, .dx = gradient, .stream = gpu().stream()});
    CHECK(Snapshot(loss.view()).at(0) > 0);
    CHECK(Snapshot(loss.view()).at(1) == 0);
  }
  CHECK(Snapshot(dx.view()).at(50007) == 0);
}

TEST_CASE("the mean loss of a large fp16 batch", "[size]") {
  const Matrix x(DType::f16, 20500, 14749);
  const Matrix targets(DType::i32, 20500, 1);
  gpu().fill(x.view().data, {}, 2L * 20500 * 14749);
  gpu().fill(targets.view().data, {}, 4L * 20500);
  const Matrix loss(DType::f32, 20500, 1);
  const Matrix mean(DType::f16, 1, 1);
  const std::size_t bytes = cross_entropy_scratch_bytes(x.view().shape);
  const tools::DeviceMemory scratch = gpu().allocate(bytes);
  cross_entropy(x.view(), targets.view(), loss.view(),
                {.average = true,
                 .total = {mean.view().data, DType::f16},
                 .scratch = {scratch.get(), bytes},
                 .stream = gpu().stream()});
  CHECK_THAT(Snapshot(mean.view()).at(0), near(9.599, 5e-4));
}

TEST_CASE("rows of millions of columns", "[size]") {
  const Matrix x = Matrix(DType::bf16, 2, 3'000'001).randomize(1);
  for (const char* op : {"softmax", "layer_norm", "logsumexp", "mean"}) {
    const bool is_per_row = operation(op).operands[1].extent == Extent::per_row;
    const Matrix y(DType::f32, 2, is_per_row ? 1 : 3'000'001);
    default_runtime().run(op, {{"x", x.view()}, {"y", y.view()}}, gpu().stream());
    CAPTURE(op);
    CHECK(is_right(op, x.view(), y.view()));
  }
}

TEST_CASE("the longest row", "[size]") {
  constexpr std::int64_t cols = 0x7fffffff;
  constexpr auto count = static_cast<double>(cols);
  const Matrix x(DType::f16, cols, 1);
  const Matrix y(DType::f32, cols + 1, 1);
  const Matrix scalar(DType::f32, 1, 1);
  Stream stream = gpu().stream();

  // Every element is 0x3c3c, but for the last.
  constexpr double usual = 1.05859375;
  constexpr double last = 20;
  const std::array<std::uint16_t, 1> last_bits{0x4d00};
  gpu().fill(x.view().data, std::byte{0x3c}, 2 * cols);
  gpu().upload(x.rows(cols - 1, 1).data, std::as_bytes(std::span(last_bits)));
  const View row{x.view().data, DType::f16, {1, cols}};

  max(row, scalar.view(), {.stream = stream});
  CHECK(Snapshot(scalar.view()).at(0) == last);
  sum(row, scalar.view(), {.stream = stream});
  CHECK_THAT(Snapshot(scalar.view()).at(0), near(usual * (count - 1) + last, 1e-5));

  // Starting y one element in makes it the unaligned plan, whose vector indices are the largest.
  const double total = (count - 1) * std::exp(usual - last) + 1;
  for (const std::int64_t offset : {0, 1}) {
    softmax(row, {y.rows(offset, 1).data, DType::f32, {1, cols}}, {.stream = stream});
    CHECK_THAT(Snapshot(y.rows(offset, 1)).at(0), near(std::exp(usual - last) / total, 1e-5));
    CHECK_THAT(Snapshot(y.rows(offset + cols - 1, 1)).at(0), near(1 / total, 1e-5));
  }
}

}  // namespace
}  // namespace rowjit::testing
