#include "runtime/checked_call.hpp"

#include <future>

#include "common/catch.hpp"

namespace rowjit::detail {
namespace {

using Rows = std::array<float, 128>;

CheckedCall check_softmax(Rows& rows) {
  const View view{rows.data(), DType::f32, {2, 64}};
  const ArgumentList arguments{{"x", view}, {"y", view}};
  const Operation& softmax = find_operation("softmax");
  return {softmax, Given(softmax, arguments)};
}

bool runs_on(const CheckedCall& call, const Rows& rows) {
  const auto operands = call.binding().operands();
  const void* data = rows.data();
  return operands.front().data == data && operands.back().data == data;
}

TEST_CASE("two calls at once with one layout keep their own addresses") {
  alignas(16) std::array<Rows, 2> memory{};
  const CheckedCall first = check_softmax(memory[0]);
  const CheckedCall second = check_softmax(memory[1]);
  CHECK(runs_on(first, memory[0]));
  CHECK(runs_on(second, memory[1]));
}

TEST_CASE("threads with one layout keep their own addresses") {
  std::array<std::future<bool>, 4> threads;
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [] {
      alignas(16) Rows rows{};
      bool is_right = true;
      for (int i = 0; i < 20000; ++i) is_right &= runs_on(check_softmax(rows), rows);
      return is_right;
    });
  }
  for (auto& thread : threads) CHECK(thread.get());
}

}  // namespace
}  // namespace rowjit::detail
