// Runs one kernel on the device, with poisoned outputs and guard bytes, and judges the result.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "call/operation.hpp"
#include "common/catch.hpp"
#include "plan/planner.hpp"
#include "plan/ranges.hpp"
#include "rowjit/rowjit.hpp"

namespace rowjit::testing {

using Shape = std::vector<std::int64_t>;
using Values = std::function<double(std::int64_t row, std::int64_t column)>;

inline Values all(double value) {
  return [value](std::int64_t, std::int64_t) { return value; };
}

inline Values one_among(double background, std::int64_t where, double value) {
  return [=](std::int64_t, std::int64_t column) { return column == where ? value : background; };
}

inline Values by_column(const std::vector<double>& values) {
  return [=](std::int64_t, std::int64_t column) { return values.at(column); };
}

inline Values by_row(const std::vector<double>& values) {
  return [=](std::int64_t row, std::int64_t) { return values.at(row); };
}

struct Layout {
  std::int64_t offset = 0;                           // in elements past a 256-byte boundary
  Shape strides{};                                   // empty if contiguous
  bool is_per_head = false;                          // for a per-column tensor
  Shape leading{};                                   // or any other axes that it is to have
  std::int64_t readable_columns = detail::max_cols;  // of an input
};

struct Case {
  std::string op{};
  Shape shape{};
  DType dtype = DType::f32;
  std::map<std::string, std::string> options{};
  std::map<std::string, double> scalars{};
  std::map<std::string, Values> values{};  // by default random, and the same in every layout
  std::map<std::string, Layout> layouts{};
  std::map<std::string, std::string> in_place{};  // an output, and the input whose memory it takes
  PlanChoices plan{};
  detail::Regime regime = detail::Regime::many_rows;
  std::string arch{};  // by default, the device's
  bool batch_invariant = false;
  std::int64_t first_row = 0;  // the random values are those of a batch from this row on
  const detail::Operation* custom = nullptr;  // instead of `op`
  bool drops_last_column = false;             // plants a fault: the kernel sees one column fewer

  // The sizes of a formula's named axes. In `shape`, those before the last stand for `rows`, and
  // the last is cols.
  std::map<std::string, std::int64_t> axes{};

  // Selections among values that round alike may leave many results unjudged.
  bool allows_ties = false;

  // Of the lengths that the kernel is to serve.
  std::optional<detail::ColumnRange> range{};

  bool has_spare_scratch = false;  // for huge rows
};

struct Outcome {
  detail::KernelPlan plan;                             // of the companion, if that ran
  std::map<std::string, std::vector<double>> outputs;  // row by row
  std::vector<OutputCheck> checks;

  const std::vector<double>& operator[](const std::string& name) const { return outputs.at(name); }
};

inline Formula example(const std::string& name) {
  return Formula::load(ROWJIT_SOURCE_DIR "/docs/examples/formulas/" + name + ".row");
}

// With values for the request's optional numbers, and a layout of its class.
Case case_of(const Request& request, std::int64_t rows);

// Requires that no byte changes but the outputs' elements.
Outcome run_unchecked(const Case& test);

// Also requires that the outputs agree with the interpreter.
Outcome run(const Case& test);

}  // namespace rowjit::testing
