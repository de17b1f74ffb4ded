#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "bench/dimensions.hpp"
#include "cli/host_tensor.hpp"
#include "cli/kernel_options.hpp"
#include "gpu/stopwatch.hpp"

namespace rowjit::tools {

// The tensors of one benchmark, on the GPU: random inputs and poisoned outputs. A small one has
// several batches of rows, so that no call of a round finds its rows in L2.
class Workload {
 public:
  enum class Use { timing, checking };

  // Without a row count, x has 1 GiB. A number with no default and no value is 1, or the row length
  // if it is an integer. A range is measured at its first width.
  Workload(const Gpu& gpu, const KernelChoice& choice, Use use = Use::timing);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  // With its row count.
  static Request request_of(const Gpu& gpu, const KernelChoice& choice);

  // As few rows of this kernel as make a fair check.
  static KernelChoice sample_of(KernelChoice choice);

  const Request& request() const { return choice_.request; }

  // The options, the numbers that were given, and the sizes of named axes.
  const std::string& variant() const { return variant_; }

  // Each byte that one call reads or writes, counted once.
  std::int64_t bytes_moved() const;

  bool writes_matrix() const;

  // The first operand, which may be an output; or if rows share that, the largest.
  std::span<std::byte> x(int call) const;

  // `length` scales the time that it takes; 1 gives a first impression.
  Stopwatch::Method method(int length) const;
  Stopwatch::Call call_of(const Kernel& kernel) const;

  // Launches once, and throws unless the results agree with the interpreter: a sample of rows, with
  // the first and the last, and a whole short batch for what depends on sums over rows.
  void verify(const Kernel& kernel) const;

 private:
  struct Tensor {
    Operand operand;
    Shape shape;        // of one batch
    Shape strides;      // empty if it is contiguous
    std::size_t bytes;  // of one batch
    DeviceMemory memory;
    std::byte* data;

    View view_at(std::byte* start) const { return {start, *operand.dtype, shape, strides}; }
  };

  using HostCopies = std::map<std::string, HostTensor>;

  void add_to_variant(const std::string& name, const std::string& value);
  void add_tensor(const Operand& operand);
  HostTensor pattern_for(const Tensor& input, std::int64_t count) const;
  std::span<std::byte> part_of(const Tensor& tensor, int call) const;
  HostTensor download(const Tensor& tensor, const Shape& shape, std::int64_t offset) const;
  void verify_batch() const;
  void verify_row(std::int64_t row, HostCopies& wholes, const std::set<std::string>& outputs) const;
  void require_match(const OutputCheck& result) const;

  const Gpu& gpu_;
  KernelChoice choice_;
  Dimensions dimensions_;
  std::string variant_;
  int batches_ = 1;
  std::vector<Tensor> tensors_;
  std::vector<std::vector<Argument>> arguments_;  // for each batch
  DeviceMemory scratch_;
};

}  // namespace rowjit::tools
