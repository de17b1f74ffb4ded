#include "runtime/launches.hpp"

#include <algorithm>
#include <random>

#include "common/catch.hpp"
#include "ops/catalog/catalog.hpp"

namespace rowjit::detail {
namespace {

// As Rows::locate does it on the device.
std::uint32_t outer_of(const DivisorParameter& rows, std::uint32_t row) {
  return (static_cast<std::uint32_t>(std::uint64_t{row} * rows.multiplier >> 32) + row) >>
         rows.shift;
}

TEST_CASE("the multiplier divides exactly") {
  std::mt19937 random(1);
  int wrong = 0;
  for (int i = 0; i < 20000; ++i) {
    const std::uint32_t divisor = std::max<std::uint32_t>(1, random() >> (1 + random() % 31));
    const DivisorParameter rows = divisor_parameter(divisor);
    const std::uint32_t multiple = (random() >> 1) / divisor * divisor;
    for (const std::uint32_t row : {0U, multiple, std::max(multiple, 1U) - 1, 0x7fffffffU}) {
      wrong += outer_of(rows, row) != row / divisor ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("the launches of a call cover each row once, within the grid's limit") {
  static std::array<float, 1 << 16> memory;
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
    for (std::size_t axis = random() % 5; axis > 0; --axis) {
      shape.push_back(static_cast<std::int64_t>(1 + random() % 6));
      strides.push_back(static_cast<std::int64_t>(random() % 50));
    }
    const View y{&memory[1 << 15], DType::f32, shape};
    shape.push_back(4);
    strides.push_back(1);
    const ArgumentList arguments{{"x", View{memory.data(), DType::f32, shape, strides}}, {"y", y}};
    const Binding binding(find_operation("sum"), arguments);
    const KernelPlan plan{{.cluster = 2}};
    const std::int64_t limit = trial % 2 == 0 ? Launches::max_grid : 2 + trial % 20;

    std::vector<int> visits(binding.rows());
    bool is_consistent = true;
    for (Launches launches(binding, plan, {}, limit); launches.next();) {
      const auto& rows = *static_cast<RowsParameter*>(launches.parameters()[0]);
      is_consistent &= launches.blocks() == 2 * rows.count && launches.blocks() <= limit;
      for (std::uint32_t row = 0; row < rows.count; ++row) {
        const auto address = [&](int parameter) {
          const auto& tensor = *static_cast<TensorParameter*>(launches.parameters()[parameter]);
          return tensor.data + 4 * (row / rows.inner[0].size * tensor.strides[0] +
                                    row % rows.inner[0].size * tensor.strides[1]);
        };
        const std::int64_t index = (address(2) - static_cast<std::byte*>(y.data)) / 4;
        ++visits.at(index);
        is_consistent &= address(1) == binding.row_data(0, index);
      }
    }
    REQUIRE(is_consistent);
    REQUIRE(std::ranges::count(visits, 1) == binding.rows());
  }
}

}  // namespace
}  // namespace rowjit::detail
