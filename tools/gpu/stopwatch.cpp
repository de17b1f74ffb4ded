#include "gpu/stopwatch.hpp"

#include <algorithm>

namespace rowjit::tools {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Stopwatch::Stopwatch(const Gpu& gpu)
    : gpu_(gpu),
      read_(gpu),
      flush_bytes_(std::size_t{5} * gpu.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)),
      flush_(gpu.allocate(flush_bytes_)) {
  gpu.fill(flush_.get(), poison, flush_bytes_);
}

std::vector<double> Stopwatch::time(const std::vector<Call>& contenders,
                                    const Method& method) const {
  std::vector<std::function<void()>> rounds;
  for (const Call& call : contenders) {
    const std::function<void()> round = [&] {
      for (int number = 0; number < method.calls; ++number) call(number);
    };
    rounds.push_back(method.in_graph ? gpu_.capture(round) : round);
    // The first replay also uploads the graph.
    if (method.in_graph) rounds.back()();
  }

  // They take turns, so that a drift of clocks or temperature falls on all alike.
  std::vector<std::vector<double>> samples(contenders.size());
  for (int round = 0; round < method.rounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      // These two also keep the GPU busy while the timed calls are queued behind them.
      read_.launch(flush_.get(), flush_bytes_);
      contenders[i](method.calls);
      samples[i].push_back(gpu_.time(rounds[i]) / method.calls);
    }
  }
  std::vector<double> medians(contenders.size());
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

}  // namespace rowjit::tools
