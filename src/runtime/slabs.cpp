#include "runtime/slabs.hpp"

#include <algorithm>
#include <bit>

#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

// Slabs shrink until there are enough to fill a GPU.
constexpr std::int64_t wanted_slabs = 512;

std::int64_t up_to_multiple(std::int64_t count, std::int64_t step) {
  return divide_up(count, step) * step;
}

struct SlabAxis {
  std::int64_t count;   // in a slab
  std::int64_t size;    // in the launch
  std::int64_t stride;  // in elements
};

class SlabCutter {
 public:
  SlabCutter(const Binding& binding, const KernelPlan& plan, const RowsParameter& rows,
             std::span<const TableParameter> tensors, SlabsParameter& slabs)
      : binding_(binding), plan_(plan), rows_(rows), tensors_(tensors), slabs_(slabs) {}

  // Short lines and outputs that lie unlike any input take more room, so a slab then has fewer
  // rows.
  std::uint32_t cut() {
    const std::int64_t room = std::min(plan_.slabs.most_bytes, plan_.slabs.usual_bytes * 5 / 2);
    const std::int64_t round = plan_.rows_per_block;
    std::int64_t rows = round * std::clamp<std::int64_t>(rows_.count / (wanted_slabs * round), 1,
                                                         plan_.slabs.rounds);
    for (;; rows = rows >= 2 * round ? rows / (2 * round) * round : rows / 2) {
      choose_bounds(rows);
      const std::int64_t bytes = lay_out_panels();
      if (bytes <= room || rows == 1) return static_cast<std::uint32_t>(bytes);
    }
  }

 private:
  // Where sums keep an axis apart, a slab has one step along it.
  void choose_bounds(std::int64_t most_rows) {
    const auto kept = std::ranges::count_if(binding_.axes(), &RowAxis::is_kept);
    const std::int64_t pieces = divide_up(inner_size_, most_rows);
    const std::int64_t even = up_to_multiple(divide_up(inner_size_, pieces), plan_.rows_per_block);
    inner_ = kept > 0 ? 1 : std::min({even, most_rows, inner_size_});
    const bool keeps_outer = kept > 1;
    const bool cuts_inner = kept == 0 && pieces > 1;
    outer_ = keeps_outer || cuts_inner ? 1 : std::min(most_rows / inner_, outer_size_);
    const std::int64_t along_inner = divide_up(inner_size_, inner_);
    slabs_.count = static_cast<std::uint32_t>(along_inner * divide_up(outer_size_, outer_));
    slabs_.outer_size = static_cast<std::uint32_t>(outer_size_);
    slabs_.outer = static_cast<std::uint32_t>(outer_);
    slabs_.inner = divisor_parameter(static_cast<std::uint32_t>(inner_));
    slabs_.along_inner = divisor_parameter(static_cast<std::uint32_t>(along_inner));
  }

  std::int64_t lay_out_panels() {
    const std::vector<std::size_t>& operands = plan_.slabs.panels;
    OperandSet replaced;
    std::int64_t input_bytes = 0;
    std::int64_t output_bytes = 0;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      PanelParameter& panel = slabs_.panels[i];
      if (binding_.operands()[operands[i]].operand->role == Role::input) {
        input_bytes += lay_out(operands[i], input_bytes, panel);
        output_bytes = plan_.slabs.frees_inputs ? 0 : input_bytes;
        continue;
      }
      // A thread has loaded its own elements of an input before it stores those of an output.
      const auto input = std::ranges::find_if(operands, [&](std::size_t other) {
        return !replaced.has(other) && can_replace(operands[i], other);
      });
      if (plan_.slabs.frees_inputs || input == operands.end()) {
        output_bytes += lay_out(operands[i], output_bytes, panel);
      } else {
        replaced.add(*input);
        panel = slabs_.panels[input - operands.begin()];
      }
    }
    return std::max(input_bytes, output_bytes);
  }

  bool can_replace(std::size_t output, std::size_t input) const {
    const BoundOperand& written = binding_.operands()[output];
    const BoundOperand& read = binding_.operands()[input];
    const TensorParameter& a = tensors_[output].tensor;
    const TensorParameter& b = tensors_[input].tensor;
    const auto distance =
        reinterpret_cast<std::uintptr_t>(a.data) - reinterpret_cast<std::uintptr_t>(b.data);
    return read.operand->role == Role::input && written.element_bytes == read.element_bytes &&
           distance % vector_bytes == 0 &&
           std::equal(a.strides.begin(), a.strides.begin() + 3, b.strides.begin());
  }

  // Gives the panel's bytes.
  std::int64_t lay_out(std::size_t operand, std::int64_t offset, PanelParameter& panel) const {
    const int element_bytes = binding_.operands()[operand].element_bytes;
    const std::int64_t chunk = vector_bytes / element_bytes;
    const auto& strides = tensors_[operand].tensor.strides;
    const bool is_across = plan_.strided.has(operand);
    const SlabAxis inner{inner_, inner_size_, strides[1]};
    const SlabAxis columns{columns_, rows_.cols, strides[2]};
    const SlabAxis& line = is_across ? inner : columns;
    const std::array axes{is_across ? columns : inner, SlabAxis{outer_, outer_size_, strides[0]}};
    const std::array pitches{&panel.middle_pitch, &panel.outer_pitch};

    std::int64_t length = line.count;
    std::int64_t span = length;
    bool is_whole = line.count == line.size;
    panel.offset = static_cast<std::uint32_t>(offset);
    panel.joined_axes = 0;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const auto [count, size, stride] = axes[i];
      // A warp's rows would crowd into a few banks of shared memory.
      const bool parts_lanes = i == 0 ? !is_across : inner_ < warp_size;
      const auto crowds = [&](std::int64_t pitch) {
        return parts_lanes && pitch % (4 * chunk) == 0;
      };
      std::int64_t pitch = span;
      if (panel.joined_axes == i && (count == 1 || (is_whole && stride == span && !crowds(span)))) {
        ++panel.joined_axes;
        length *= count;
        is_whole &= count == size;
      } else {
        // No aligned 16 bytes may have elements of two lines, and each line must be as far off a
        // boundary as in global memory.
        const std::int64_t least = span + chunk - 1;
        pitch = least + ((stride - least) & (chunk - 1));
        if (crowds(pitch)) pitch += chunk;
      }
      *pitches[i] = static_cast<std::uint32_t>(pitch);
      span += (count - 1) * pitch;
    }
    panel.lines_are_outer = panel.joined_axes > 0 || axes[1].count > axes[0].count ? 1 : 0;
    panel.lanes_log2 =
        lanes_log2(divide_up(length, chunk), axes[panel.lines_are_outer].stride * element_bytes);
    return up_to_multiple(span + chunk - 1, chunk) * element_bytes;
  }

  // A thread's lines must all be equally far off a boundary.
  std::uint32_t lanes_log2(std::int64_t chunks, std::int64_t stride_bytes) const {
    const int threads = threads_per_block(plan_);
    int lanes = power_of_two_from(chunks);
    while (threads % lanes != 0 || threads / lanes * stride_bytes % vector_bytes != 0) lanes /= 2;
    return std::countr_zero<unsigned>(lanes);
  }

  const Binding& binding_;
  const KernelPlan& plan_;
  const RowsParameter& rows_;
  std::span<const TableParameter> tensors_;
  SlabsParameter& slabs_;
  const std::int64_t inner_size_ = rows_.inner[0].size;
  const std::int64_t outer_size_ = rows_.count / inner_size_;
  const std::int64_t columns_ =
      std::min<std::int64_t>(rows_.cols, std::int64_t{plan_.threads_per_row} *
                                             plan_.vectors_per_thread * plan_.vector_width);
  std::int64_t inner_ = 1;
  std::int64_t outer_ = 1;
};

}  // namespace

std::uint32_t cut_into_slabs(const Binding& binding, const KernelPlan& plan,
                             const RowsParameter& rows, std::span<const TableParameter> tensors,
                             SlabsParameter& slabs) {
  return SlabCutter(binding, plan, rows, tensors, slabs).cut();
}

}  // namespace rowjit::detail
