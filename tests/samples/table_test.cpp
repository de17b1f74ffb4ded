// The table of samples is complete, and a path that drops or swaps an operand cannot pass on it.
#include <algorithm>
#include <cmath>
#include <set>

#include "common/catch.hpp"
#include "rowjit/catalog.hpp"
#include "rowjit/error.hpp"
#include "samples/samples.hpp"

namespace rowjit::testing {
namespace {

bool depends_on(const Sample& sample, const std::string& input) {
  Sample without = sample;
  without.numbers.erase(input);
  without.tensors.erase(input);
  const Results results = expected_results(sample);
  try {
    return expected_results(without) != results;
  } catch (const Error&) {
    return true;
  }
}

TEST_CASE("the samples reach every operand of every operation", "[samples]") {
  std::map<std::string, std::set<std::string>> reached;
  for (const Sample& sample : samples()) {
    for (const auto& [name, tensor] : sample.tensors) {
      if (tensor.is_output || depends_on(sample, name)) reached[sample.op].insert(name);
    }
    for (const auto& [name, number] : sample.numbers) {
      // The interpreter sorts in any case.
      if (name == "unsorted" || depends_on(sample, name)) reached[sample.op].insert(name);
    }
  }
  for (const OperationInfo& operation : operations()) {
    for (const Operand& operand : operation.operands) {
      INFO("tests/samples/calls.json needs a sample of " << operation.name << " whose results show "
                                                         << operand.name);
      CHECK(reached[operation.name].contains(operand.name));
    }
  }
}

TEST_CASE("a sample's numbers differ, and its results are no NaN", "[samples]") {
  for (const Sample& sample : samples()) {
    INFO(sample.text);
    std::set<double> distinct;
    for (const auto& [name, number] : sample.numbers) distinct.insert(number.value);
    CHECK(distinct.size() == sample.numbers.size());
    for (const auto& [name, values] : expected_results(sample)) {
      INFO(name);
      CHECK(std::ranges::none_of(values, [](double value) { return std::isnan(value); }));
    }
  }
}

}  // namespace
}  // namespace rowjit::testing
