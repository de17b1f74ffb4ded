#include "kernels/harness.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/device.hpp"
#include "reference/interpreter.hpp"
#include "runtime/scratch.hpp"
#include "support/elements.hpp"
#include "support/text.hpp"

namespace rowjit::testing {
namespace {

constexpr std::int64_t guard_bytes = 256;

// NaN in every floating-point dtype, so a stray read spoils the result as a missed write does.
constexpr std::byte poison{0xff};

// A tensor in the middle of a poisoned buffer.
struct Tensor {
  Tensor(const Operand& operand, const Case& test, std::int64_t length, const Layout& layout)
      : operand(operand), dtype(*operand.dtype), strides(layout.strides), row_length(length) {
    const Shape rows(test.shape.begin(), test.shape.end() - 1);
    if (operand.form != nullptr) {
      for (const std::string& axis : operand.form->axes) {
        std::ranges::copy(axis == detail::any_axes ? rows : Shape{test.axes.at(axis)},
                          std::back_inserter(shape));
      }
    } else if (detail::varies_by_row(operand.extent) && test.axes.empty()) {
      shape = rows;
    }
    if (layout.is_per_head) shape.push_back(rows.back());
    if (!layout.leading.empty()) shape = layout.leading;
    if (detail::varies_by_column(operand.extent)) shape.push_back(row_length);

    positions.resize(std::accumulate(shape.begin(), shape.end(), 1L, std::multiplies()));
    std::iota(positions.begin(), positions.end(), 0);
    if (!strides.empty()) std::ranges::transform(positions, positions.begin(), strided());
    const std::int64_t lowest = positions.empty() ? 0 : std::ranges::min(positions);
    const std::int64_t highest = positions.empty() ? 0 : std::ranges::max(positions);
    start = guard_bytes + (layout.offset - lowest) * element_size();
    before.assign(start + (highest + 1) * element_size() + guard_bytes, poison);
  }

  std::function<std::int64_t(std::int64_t)> strided() const {
    return [this](std::int64_t index) {
      std::int64_t position = 0;
      for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
        position += index % shape[axis] * strides[axis];
      }
      return position;
    };
  }

  std::int64_t element_size() const { return static_cast<std::int64_t>(size_of(dtype)); }

  // Random values depend on how many came before them, so the earlier rows are drawn too.
  void fill(const Values& values, std::int64_t first_row) {
    const std::int64_t skipped = first_row * row_length;
    for (std::int64_t i = 0; i < skipped + std::ssize(positions); ++i) {
      const double value = values(i / row_length, i % row_length);
      if (i >= skipped) detail::store_element(dtype, &before[start], positions[i - skipped], value);
    }
  }

  std::vector<bool> own_bytes(std::int64_t columns = detail::max_cols) const {
    std::vector<bool> own(before.size());
    for (std::int64_t i = 0; i < std::ssize(positions); ++i) {
      if (i % row_length >= columns) continue;
      std::fill_n(own.begin() + start + positions[i] * element_size(), element_size(), true);
    }
    return own;
  }

  Operand operand;
  DType dtype;
  Shape shape;
  Shape strides;
  std::int64_t row_length;
  std::vector<std::int64_t> positions;  // of the elements, row by row
  std::int64_t start;                   // in bytes
  std::vector<std::byte> before;
  std::vector<std::byte> after;
  std::shared_ptr<std::byte> memory;
};

Values random_values(const Tensor& tensor, std::int64_t cols) {
  std::mt19937 random(std::hash<std::string>{}(tensor.operand.name));
  if (tensor.operand.extent == Extent::per_winner && detail::is_integer(tensor.dtype)) {
    return [=](std::int64_t row, std::int64_t i) { return static_cast<double>((row + i) % cols); };
  }
  if (detail::is_integer(tensor.dtype)) {
    return [=](std::int64_t, std::int64_t) mutable { return static_cast<double>(random() % cols); };
  }
  return [=, normal = std::normal_distribution<double>(0.25, 1.5)](
             std::int64_t, std::int64_t) mutable { return normal(random); };
}

class Trial {
 public:
  explicit Trial(const Case& test)
      : test_(test),
        operation_(test.custom != nullptr ? *test.custom : detail::find_operation(test.op)),
        program_(operation_.program(operation_.signature(test.dtype, test.options))) {
    for (const Operand& operand : program_.operands) {
      if (!operand.is_number()) add_tensor(operand);
    }
    // Optional numbers join the program through their values.
    const auto arguments = arguments_at([](Tensor& tensor) { return tensor.before.data(); });
    program_ = operation_.program(operation_.bind(arguments).signature());
  }

  Outcome run() {
    Outcome outcome{launch(), {}, {}};
    for (auto& [name, tensor] : tensors_) {
      tensor.after.resize(tensor.before.size());
      device::download(tensor.after, tensor.memory.get());
      require_no_stray_writes(tensor);
      if (tensor.operand.role == Role::input) continue;
      for (const std::int64_t position : tensor.positions) {
        outcome.outputs[name].push_back(
            detail::load_element(tensor.dtype, &tensor.after[tensor.start], position));
      }
    }
    const auto arguments = arguments_at([](Tensor& tensor) {
      return (tensor.operand.role == Role::input ? tensor.before : tensor.after).data();
    });
    outcome.checks = detail::check(program_, detail::Binding(operation_, arguments));
    return outcome;
  }

 private:
  void add_tensor(const Operand& operand) {
    const std::string& name = operand.name;
    const Layout layout = test_.layouts.contains(name) ? test_.layouts.at(name) : Layout{};
    const std::int64_t length =
        program_.width_of(&operand - program_.operands.data()).at(test_.shape.back());
    Tensor& tensor = tensors_.try_emplace(name, operand, test_, length, layout).first->second;
    if (operand.role == Role::input) {
      tensor.fill(test_.values.contains(name) ? test_.values.at(name)
                                              : random_values(tensor, test_.shape.back()),
                  detail::varies_by_row(operand.extent) ? test_.first_row : 0);
    }
    if (test_.in_place.contains(name)) {
      const Tensor& input = tensors_.at(test_.in_place.at(name));
      tensor.before = input.before;
      tensor.memory = input.memory;
    } else {
      tensor.memory = device::upload(tensor.before, tensor.own_bytes(layout.readable_columns));
    }
  }

  template <class Buffer>
  std::vector<Argument> arguments_at(Buffer buffer_of) {
    std::vector<Argument> arguments;
    for (auto& [name, tensor] : tensors_) {
      arguments.push_back({name, View{buffer_of(tensor) + tensor.start, tensor.dtype, tensor.shape,
                                      tensor.strides}});
    }
    for (const auto& [name, value] : test_.scalars) arguments.push_back({name, value});
    // A shard is the whole vocabulary, unless the case says otherwise.
    if (program_.has("classes") && !test_.scalars.contains("classes")) {
      arguments.push_back({"classes", test_.shape.back()});
    }
    return arguments;
  }

  detail::KernelPlan launch() {
    std::vector<Argument> arguments =
        arguments_at([](Tensor& tensor) { return tensor.memory.get(); });
    if (test_.drops_last_column) drop_last_column(arguments);
    const std::size_t bytes =
        detail::ScratchLayout(detail::sum_counts_of(program_), operation_.bind(arguments)).bytes() +
        (test_.has_spare_scratch ? huge_row_scratch_bytes() : 0);
    const std::vector<std::byte> garbage(bytes + guard_bytes, poison);
    std::vector<bool> allowed(bytes, true);
    allowed.resize(garbage.size());
    const auto scratch = device::upload(garbage, allowed);
    arguments.push_back({"scratch", Scratch{scratch.get(), bytes}});

    const detail::Binding binding = operation_.bind(arguments);
    detail::CallSpec call = detail::CallSpec::of(operation_, binding);
    call.regime = test_.regime;
    if (test_.batch_invariant) call = call.invariant(binding);
    if (test_.range) {
      call.least_cols = test_.range->least;
      call.cols = test_.range->most;
    }
    detail::Spec spec = call.whole();
    spec.names_target = !test_.arch.empty();
    if (spec.names_target) spec = spec.on(detail::find_target(test_.arch));
    spec.problem.choices = test_.plan;
    detail::KernelPlan plan = device::launch(spec, binding);
    std::vector<std::byte> guard(guard_bytes);
    device::download(guard, scratch.get() + bytes);
    REQUIRE(std::ranges::count(guard, poison) == guard_bytes);
    return plan;
  }

  // For a case of one row.
  void drop_last_column(std::vector<Argument>& arguments) const {
    for (Argument& argument : arguments) {
      auto* view = std::get_if<View>(&argument.value);
      if (view != nullptr && !view->shape.empty()) view->shape = {test_.shape.back() - 1};
    }
  }

  void require_no_stray_writes(const Tensor& tensor) const {
    const bool is_written = tensor.operand.role == Role::output || tensor.memory.use_count() > 1;
    const std::vector<bool> own = tensor.own_bytes();
    std::int64_t stray_bytes = 0;
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (tensor.before[i] != tensor.after[i] && !(is_written && own[i])) ++stray_bytes;
    }
    INFO("in and around " << tensor.operand.name);
    REQUIRE(stray_bytes == 0);
  }

  const Case& test_;
  const detail::Operation& operation_;
  detail::Program program_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace

Case case_of(const Request& request, std::int64_t rows) {
  Case test{request.op, {rows, request.cols}, request.dtype, request.options};
  if (request.rows) test.regime = detail::Regime::few_rows;
  const std::vector<Operand> operands = operands_of(request);
  for (const Operand& operand : operands) {
    if (operand.is_compiled) test.scalars[operand.name] = operand.default_value;
    if (!operand.is_number() || operand.presence == Presence::required) continue;
    test.scalars[operand.name] = operand.dtype == DType::f32 ? 0.75
                                 : operand.is_switch()
                                     ? 1
                                     : std::ceil(static_cast<double>(request.cols) * 0.875);
  }
  if (request.alignment) test.layouts[operands.front().name].offset = 1 + request.cols % 7;
  return test;
}

Outcome run_unchecked(const Case& test) { return Trial(test).run(); }

Outcome run(const Case& test) {
  INFO(test.op << " " << name_of(test.dtype) << " " << detail::shape_text(test.shape));
  Outcome outcome = run_unchecked(test);
  INFO(detail::join(outcome.plan.reasons, "\n"));
  for (const OutputCheck& check : outcome.checks) {
    const Mismatch first = check.first_mismatch.value_or(Mismatch{});
    CAPTURE(check.name, first.row, first.column, first.got, first.expected,
            first.got - first.expected);
    CHECK(check.mismatches == 0);
    if (!test.allows_ties) CHECK(check.unjudged <= check.elements / 100);
  }
  return outcome;
}

}  // namespace rowjit::testing
