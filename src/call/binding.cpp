#include "call/binding.hpp"

#include <algorithm>
#include <bitset>
#include <utility>

#include "call/named_axes.hpp"
#include "call/numbers.hpp"
#include "call/operation.hpp"
#include "support/elements.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// No tensor spans more elements, so offsets in bytes cannot overflow.
constexpr std::int64_t max_span = std::int64_t{1} << 56;

// Either kind of view.
struct Tensor {
  template <class AnyView>
  explicit Tensor(const AnyView& view)
      : data(view.data), dtype(view.dtype), shape(view.shape), strides(view.strides) {}

  const void* data;
  DType dtype;
  const Dims& shape;
  const Dims& strides;
};

// A binding's users write only to outputs.
std::byte* writable(const void* data) { return static_cast<std::byte*>(const_cast<void*>(data)); }

bool product_exceeds(std::int64_t a, std::int64_t b, std::int64_t limit) {
  std::int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) || product > limit || product < -limit;
}

}  // namespace

// Fills a Binding.
class Binder {
 public:
  Binder(Binding& binding, const Operation& operation, const Given& given)
      : binding_(binding), operation_(operation), given_(given) {}

  void bind() {
    if (names_axes(operation_.operands.front())) take_named_axes();
    std::size_t index = 0;
    for (const Operand& operand : operation_.operands) {
      if (given_.has(index) || operand.presence == Presence::required || operand.is_compiled)
        bind_operand(operand, index);
      ++index;
    }
    merge_axes();
    if (!binding_.strided_.empty()) find_across_axis();
  }

 private:
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    reject("{}: {}", operation_.name, formatted(format, std::forward<Args>(args)...));
  }

  void bind_operand(const Operand& operand, std::size_t index) {
    const bool lacks_need =
        !operand.needs.empty() && !given_.has(operand_index(operation_, operand.needs));
    const bool is_required = operand.presence == Presence::required && !lacks_need;
    BoundOperand& bound = binding_.operands_[binding_.operand_count_];
    if (operand.is_number()) {
      bound = bind_number(operation_, operand, given_[index]);
      const bool is_absent = !is_required && is_default(bound);
      if (operand.is_compiled) take_compiled_number(index, is_absent ? 0 : bound.integer);
      if (is_absent) return;
      clear_strides();
    } else if (given_.has(index)) {
      bound = bind_tensor(index, tensor_in(operand, given_[index]));
    } else {
      if (is_required) refuse("{} is missing", operand.name);
      return;
    }
    if (lacks_need) refuse("{} needs {}", operand.name, operand.needs);
    bound.index = static_cast<std::uint8_t>(index);
    binding_.signature_.add(index, bound.dtype);
    ++binding_.operand_count_;
  }

  // It comes before the tensors whose widths follow from it.
  void take_compiled_number(std::size_t index, std::int64_t number) {
    const std::size_t place = operation_.compiled_place(index);
    if (place == 0 && operation_.require_number_fit != nullptr)
      operation_.require_number_fit(operation_, binding_.cols_, number);
    binding_.signature_.compiled_numbers.at(place) = number;
  }

  Tensor tensor_in(const Operand& operand, const Given::Value& value) const {
    if (const auto* view = std::get_if<const View*>(&value)) return Tensor(**view);
    const auto* view = std::get_if<const ConstView*>(&value);
    if (view == nullptr) refuse("{} must be a tensor, not a number", operand.name);
    if (operand.role == Role::output) {
      refuse("{} is an output, so it must be a View and not a ConstView", operand.name);
    }
    return Tensor(**view);
  }

  using Shape = std::span<const std::int64_t>;

  // For each axis of a tensor but the row's own, the call's axis that it runs along.
  struct AxisMap {
    static constexpr std::size_t indexed = Dims::max_rank;

    std::size_t count = 0;
    std::array<std::size_t, Dims::max_rank> axes{};
  };

  BoundOperand bind_tensor(std::size_t index, const Tensor& tensor) {
    const Operand& operand = operation_.operands[index];
    require_valid_dtype(operation_, operand, tensor.dtype);
    if (index == 0 && !named_) take_shape(operand, tensor.shape);
    const AxisMap map =
        named_ ? match_names(index, tensor.shape) : match_from_last(operand, tensor.shape);
    const bool is_empty = std::ranges::count(tensor.shape, 0) != 0;
    const auto bytes = static_cast<std::uint8_t>(size_of(tensor.dtype));
    BoundOperand bound{&operand, tensor.dtype, 0, bytes, 0, writable(tensor.data), 0, 1, 0, 1};
    take_strides(bound, tensor, map, is_empty);
    if (is_summed(operand) && operand.extent != Extent::scalar)
      keep_axes(operand, tensor.shape, map);

    if (tensor.data == nullptr && !is_empty) refuse("{} is a null pointer", operand.name);
    if ((reinterpret_cast<std::uintptr_t>(tensor.data) & (bytes - 1)) != 0) {
      refuse("the address of {} is not a multiple of its element size, {} bytes", operand.name,
             size_of(tensor.dtype));
    }
    return bound;
  }

  // The first operand sets the shape for the others.
  void take_shape(const Operand& operand, const Dims& shape) {
    binding_.rows_ = row_count(operation_.name, operand.name, shape);
    take_cols(shape);
    binding_.axis_count_ = shape.size() - 1;
    for (std::size_t axis = 0; axis < binding_.axis_count_; ++axis)
      binding_.axes_[axis].size = shape[axis];
  }

  void take_cols(const Dims& first) {
    binding_.cols_ = cols_of(operation_, first[first.size() - 1]);
    if (operation_.require_fit) operation_.require_cols(binding_.cols_);
    shape_ = &first;
  }

  void take_named_axes() {
    for (std::size_t i = 0; i < operation_.operands.size(); ++i) {
      const Operand& operand = operation_.operands[i];
      const bool is_needed = operand.presence == Presence::required && !operand.is_number();
      if (is_needed && !given_.has(i)) refuse("{} is missing", operand.name);
    }
    named_.emplace(operation_, [&](std::size_t i) {
      const bool is_tensor = given_.has(i) && !operation_.operands[i].is_number();
      return is_tensor ? std::optional(given_shape(i).size()) : std::nullopt;
    });
    take_cols(given_shape(0));
    for (const std::string& name : operation_.operands.front().form->row_axes) {
      for (const std::int64_t size : sizes_at((*named_)[name])) {
        if (binding_.axis_count_ == Dims::max_rank)
          refuse("its rows lie along more than {} axes", Dims::max_rank);
        if (size < 0 || product_exceeds(binding_.rows_, size, max_span / binding_.cols_)) {
          refuse("{} cannot have the size {}", name, size);
        }
        binding_.axes_[binding_.axis_count_++].size = size;
        binding_.rows_ *= size;
      }
    }
  }

  const Dims& given_shape(std::size_t index) const {
    return tensor_in(operation_.operands[index], given_[index]).shape;
  }

  Shape sizes_at(const AxisPlace& place) const {
    return Shape(given_shape(place.operand)).subspan(place.first, place.count);
  }

  AxisMap match_names(std::size_t index, Shape shape) const {
    const Operand& operand = operation_.operands[index];
    if (operand.form == nullptr && std::ranges::count(shape, 1) != std::ssize(shape))
      refuse_shape(operand, shape, {});
    AxisMap map;
    for (const AxisPlace& place : places_in(operation_, index, shape.size())) {
      const AxisPlace& model = (*named_)[place.name];
      if (!std::ranges::equal(sizes_at(place), sizes_at(model))) {
        const auto text = [&](const AxisPlace& each) {
          return place.name == any_axes ? shape_text(sizes_at(each))
                                        : std::to_string(sizes_at(each)[0]);
        };
        refuse("{} is {} in {}, but {} in {}", place.name, text(place), operand.name, text(model),
               operation_.operands[model.operand].name);
      }
      for (std::size_t i = 0; i < place.count; ++i) {
        map.axes[map.count++] = place.is_indexed ? AxisMap::indexed : axes_before(place.name) + i;
      }
    }
    if (varies_by_column(operand.extent) && shape.back() != binding_.row_length(operand))
      refuse_width(operand, shape);
    return map;
  }

  std::size_t axes_before(std::string_view name) const {
    std::size_t count = 0;
    for (const std::string& each : operation_.operands.front().form->row_axes) {
      if (each == name) break;
      count += (*named_)[each].count;
    }
    return count;
  }

  // Where a tensor has fewer axes, they line up with the last of the rows' axes.
  AxisMap match_from_last(const Operand& operand, Shape shape) const {
    check_shape(operand, shape);
    const bool lacks_last_axis =
        shape.empty() || (operand.extent == Extent::per_row && shape.size() < shape_->size());
    AxisMap map{shape.size() - (lacks_last_axis ? 0 : 1)};
    for (std::size_t axis = 0; axis < map.count; ++axis)
      map.axes[axis] = binding_.axis_count_ - map.count + axis;
    return map;
  }

  void check_shape(const Operand& operand, Shape shape) const {
    const bool may_broadcast = operand.may_be_shared || operand.extent == Extent::per_column;
    if (may_broadcast && is_shared(operand, shape)) return;
    const std::size_t row_axes = shape_->size() - 1;
    std::array<std::int64_t, Dims::max_rank> sizes{};
    std::ranges::copy(*shape_, sizes.begin());
    sizes[row_axes] = binding_.row_length(operand);
    const Shape full(sizes.data(), row_axes + 1);
    const bool is_per_head = shape.size() == 2 && row_axes > 0;
    const auto wanted = operand.extent == Extent::scalar       ? full.first(0)
                        : operand.extent == Extent::per_row    ? full.first(row_axes)
                        : operand.extent == Extent::per_column ? full.last(is_per_head ? 2 : 1)
                                                               : full;
    if (std::ranges::equal(shape, wanted)) return;

    const bool differs_in_last_axis =
        !shape.empty() && std::ranges::equal(shape.first(shape.size() - 1), full.first(row_axes));
    if (differs_in_last_axis && operand.extent == Extent::per_row && shape.back() == 1) return;
    if (differs_in_last_axis && operand.extent == Extent::matrix) refuse_width(operand, shape);
    refuse_shape(operand, shape, wanted);
  }

  [[noreturn]] void refuse_width(const Operand& operand, Shape shape) const {
    const Operand& first = operation_.operands.front();
    const Size width = width_of(operand, binding_.signature_.k());
    if (width.is_constant() && operand.form != nullptr && operand.form->width_per_number) {
      refuse("{} has {}; as {} it must have {}", operand.name, counted(shape.back(), "column"),
             operand.shape, width.number());
    }
    refuse("{} has {}, {} has {}{}", operand.name, counted(shape.back(), "column"), first.name,
           binding_.row_length(first),
           width == width_of(first, 0)
               ? ""
               : formatted("; it must have {}{}, which is {}", width.text(),
                           width.is_whole_at(binding_.cols()) ? "" : " rounded up",
                           binding_.row_length(operand)));
  }

  // As NumPy broadcasts. But a per-row input with fewer axes than the matrices might mean either
  // their first ones or their last, so it has to be a single element.
  bool is_shared(const Operand& operand, Shape shape) const {
    const Shape full(*shape_);
    if (shape.size() > full.size()) return false;
    if (operand.extent == Extent::per_row && shape.size() < full.size()) {
      return std::ranges::count(shape, 1) == std::ssize(shape);
    }
    const auto fits = [](std::int64_t own, std::int64_t size) { return own == 1 || own == size; };
    return !shape.empty() && shape.back() == binding_.row_length(operand) &&
           std::ranges::equal(shape.first(shape.size() - 1),
                              full.last(shape.size()).first(shape.size() - 1), fits);
  }

  [[noreturn]] void refuse_shape(const Operand& operand, Shape shape, Shape wanted) const {
    refuse("{} has shape {}; for {} of shape {} it must have {}{}", operand.name, shape_text(shape),
           operation_.operands.front().name, shape_text(*shape_), shape_text(wanted),
           operand.extent == Extent::per_column ? ", or more axes that broadcast to the rows" : "");
  }

  void keep_axes(const Operand& operand, Shape shape, const AxisMap& map) {
    std::bitset<Dims::max_rank> own;
    for (std::size_t axis = 0; axis < map.count; ++axis) own[map.axes[axis]] = shape[axis] != 1;
    if (!named_ && kept_.value_or(own) != own) {
      refuse("{} must have the shape of the other per-column outputs", operand.name);
    }
    kept_ = kept_.value_or(own) | own;
  }

  void take_strides(BoundOperand& bound, const Tensor& tensor, const AxisMap& map, bool is_empty) {
    const Operand& operand = *bound.operand;
    const Dims& shape = tensor.shape;
    if (!tensor.strides.empty() && tensor.strides.size() != shape.size()) {
      refuse("{} has shape {} but strides {}", operand.name, shape_text(shape),
             shape_text(tensor.strides));
    }
    const Shape strides = is_empty ? Shape() : Shape(tensor.strides);
    const std::int64_t length = binding_.row_length(operand);
    if (length > 1 && !strides.empty() && strides.back() != 1) {
      take_column_stride(bound, length, strides.back());
    }

    clear_strides();
    std::int64_t contiguous = length;
    for (std::size_t axis = map.count; axis-- > 0;) {
      const std::int64_t stride = shape[axis] == 1  ? 0
                                  : strides.empty() ? contiguous
                                                    : strides[axis];
      if (shape[axis] < 0 || product_exceeds(contiguous, shape[axis], max_span)) {
        refuse("{} has the impossible shape {}", operand.name, shape_text(shape));
      }
      if (product_exceeds(stride, shape[axis] - 1, max_span)) {
        refuse("{} has the impossible strides {}", operand.name, shape_text(strides));
      }
      if (shape[axis] > 1 && stride != contiguous && is_summed(operand))
        refuse("{} must be contiguous", operand.name);
      if (shape[axis] > 1 && stride == 0 && operand.role == Role::output) {
        refuse("the strides of {} make its rows overlap or interleave", operand.name);
      }
      if (map.axes[axis] == AxisMap::indexed) {
        bound.entries = shape[axis];
        bound.entry_stride = stride;
      } else {
        binding_.axes_[map.axes[axis]].strides[binding_.operand_count_] = stride;
      }
      contiguous *= std::max<std::int64_t>(shape[axis], 1);
    }
  }

  void take_column_stride(BoundOperand& bound, std::int64_t length, std::int64_t stride) {
    const Operand& operand = *bound.operand;
    if (!may_be_strided(operand))
      refuse("{} has stride {} along its last axis; it must have 1", operand.name, stride);
    if (product_exceeds(stride, length - 1, max_span) ||
        (stride == 0 && operand.role == Role::output)) {
      refuse("{} has the impossible stride {} along its last axis", operand.name, stride);
    }
    bound.column_stride = stride;
    binding_.strided_.add(binding_.operand_count_);
  }

  // A few winners, or a GEMM's column-major scales, are no reason to run threads across the rows.
  bool is_wide_operand_strided() const {
    for (const std::size_t index : binding_.strided_) {
      if (width_of(*binding_.operands_[index].operand, 0).share() >= 0.125) return true;
    }
    return false;
  }

  void find_across_axis() {
    // With fewer, most lanes of a warp would have no row.
    constexpr std::int64_t least_rows = 16;
    if (binding_.rows_ < least_rows || binding_.heads_ != 1) return;
    if (!is_wide_operand_strided()) return;
    for (std::size_t axis = 0; axis < binding_.axis_count_; ++axis) {
      bool is_shared = true;
      for (const std::size_t operand : binding_.strided_)
        is_shared &= binding_.axes_[axis].strides[operand] == 1;
      if (is_shared) binding_.across_axis_ = axis;
    }
  }

  // The operand that is being bound moves along no axis.
  void clear_strides() {
    for (std::size_t axis = 0; axis < binding_.axis_count_; ++axis) {
      binding_.axes_[axis].strides[binding_.operand_count_] = 0;
    }
  }

  void merge_axes() {
    if (binding_.axis_count_ > 0)
      binding_.last_axis_size_ = binding_.axes_[binding_.axis_count_ - 1].size;
    std::size_t count = 0;
    for (std::size_t i = 0; i < binding_.axis_count_; ++i) {
      RowAxis& axis = binding_.axes_[i];
      axis.is_kept = kept_ && (*kept_)[i];
      if (axis.is_kept) binding_.heads_ *= axis.size;
      if (axis.size == 1 || (binding_.rows_ == 0 && !axis.is_kept)) continue;
      if (count > 0 && continues(binding_.axes_[count - 1], axis)) {
        axis.size *= binding_.axes_[--count].size;
      }
      if (count++ != i) binding_.axes_[count - 1] = axis;
    }
    binding_.axis_count_ = count;
    const std::size_t levels = row_levels_of(operation_.operands.front());
    if (std::cmp_greater(std::ranges::count_if(binding_.axes(), &RowAxis::is_kept), levels)) {
      refuse(
          "its sums over rows keep more than {} axes that do not lie next to each other in memory",
          levels);
    }
  }

  bool continues(const RowAxis& outer, const RowAxis& inner) const {
    for (std::size_t i = 0; i < binding_.operand_count_; ++i) {
      if (outer.strides[i] != inner.strides[i] * inner.size) return false;
    }
    return true;
  }

  Binding& binding_;
  const Operation& operation_;
  const Given& given_;
  const Dims* shape_ = nullptr;  // of the first operand
  std::optional<NamedAxes> named_;
  std::optional<std::bitset<Dims::max_rank>> kept_;
};

Binding::Binding(const Operation& operation, Arguments arguments)
    : Binding(operation, Given(operation, arguments)) {}

Binding::Binding(const Operation& operation, const Given& given) : scratch_(given.scratch()) {
  Binder(*this, operation, given).bind();
  footprints_.measure(*this);
  footprints_.require_safe_outputs(operation.name, *this);
}

void Binding::take_addresses(const OperationInfo& operation, const Given& given) {
  for (BoundOperand& bound : std::span(operands_).first(operand_count_)) {
    if (bound.is_tensor()) bound.data = writable(given.address_of(bound.index));
  }
  scratch_ = given.scratch();
  footprints_.require_safe_outputs(operation.name, *this);
}

std::int64_t Binding::heads_of(std::size_t operand) const {
  std::int64_t heads = 1;
  for (const RowAxis& axis : axes()) heads *= axis.strides[operand] != 0 ? axis.size : 1;
  return heads;
}

bool Binding::has_sums() const {
  for (std::size_t i = 0; i < operand_count_; ++i) {
    if (is_summed(*operands_[i].operand) && heads_of(i) > 0) return true;
  }
  return false;
}

std::byte* Binding::row_data(std::size_t operand, std::int64_t row) const {
  std::int64_t offset = 0;
  for (std::size_t axis = axis_count_; axis-- > 0; row /= axes_[axis].size) {
    offset += row % axes_[axis].size * axes_[axis].strides[operand];
  }
  const BoundOperand& bound = operands_[operand];
  return bound.data + offset * bound.element_bytes;
}

std::int64_t row_count(std::string_view operation, std::string_view operand, const Dims& shape) {
  if (shape.empty()) reject("{}: {} has no axes; it needs at least one", operation, operand);
  std::int64_t span = shape[shape.size() - 1];
  require_valid_cols(operation, span);
  std::int64_t rows = 1;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (shape[axis] < 0 || product_exceeds(span, shape[axis], max_span)) {
      reject("{}: {} has the impossible shape {}", operation, operand, shape_text(shape));
    }
    span *= std::max<std::int64_t>(shape[axis], 1);
    rows *= shape[axis];
  }
  return rows;
}

void require_valid_cols(std::string_view operation, std::int64_t cols) {
  if (cols < 1 || cols > max_cols) {
    reject("{}: a row must have 1 to {} columns, not {}", operation, max_cols, cols);
  }
}

void require_enough_columns(std::string_view operation, std::int64_t k, std::int64_t cols) {
  if (k > cols) reject("{}: k is {}, but a row has {}", operation, k, counted(cols, "column"));
}

void require_valid_dtype(const OperationInfo& operation, const Operand& operand, DType dtype) {
  const bool wants_integer = operand.dtype && is_wide_integer(*operand.dtype);
  const bool is_usual = wants_integer ? is_wide_integer(dtype) : dtype <= DType::bf16;
  if (operand.dtypes.empty() ? is_usual : std::ranges::count(operand.dtypes, dtype) != 0) return;
  std::vector<std::string> names;
  for (const DType valid : valid_dtypes(operand)) names.emplace_back(name_of(valid));
  reject("{}: {} is {}; it must be {}", operation.name, operand.name, name_of(dtype),
         alternatives(names));
}

bool may_be_strided(const Operand& operand) {
  return varies_by_row(operand.extent) && varies_by_column(operand.extent) && !is_table(operand) &&
         !is_summed(operand);
}

std::vector<DType> valid_dtypes(const Operand& operand) {
  if (!operand.dtypes.empty()) return operand.dtypes;
  if (operand.dtype && is_wide_integer(*operand.dtype)) return {DType::i32, DType::i64};
  return {DType::f32, DType::f16, DType::bf16};
}

}  // namespace rowjit::detail
