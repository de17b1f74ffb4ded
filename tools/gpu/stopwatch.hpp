// Times calls on the GPU against each other.
#pragma once

#include <functional>
#include <vector>

#include "gpu/read_kernel.hpp"

namespace rowjit::tools {

double median(std::vector<double> values);

class Stopwatch {
 public:
  // Queues one call. It gets the call's number within its round, so that it can rotate buffers.
  using Call = std::function<void(int)>;

  struct Method {
    int calls;  // in a round
    int rounds;
    bool in_graph;  // for calls so short that the host could not keep up
  };

  explicit Stopwatch(const Gpu& gpu);

  // The median seconds for one call of each. A round starts with nothing of theirs in L2 but what
  // one untimed call, number `calls`, has left there.
  std::vector<double> time(const std::vector<Call>& contenders, const Method& method) const;

  const ReadKernel& read_kernel() const { return read_; }

 private:
  const Gpu& gpu_;
  ReadKernel read_;
  std::size_t flush_bytes_;
  DeviceMemory flush_;
};

}  // namespace rowjit::tools
