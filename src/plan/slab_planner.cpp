#include "plan/slab_planner.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "ir/traversal.hpp"
#include "plan/alignment.hpp"
#include "plan/choices.hpp"
#include "plan/intensity.hpp"
#include "plan/vector_cost.hpp"
#include "support/arithmetic.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// Longer rows are as quick in the hands of their own threads, by Alignment.
constexpr std::array most_row_bytes{224, 224, 1024};

// And sooner if they sum their columns.
constexpr std::array most_summed_row_bytes{0, 128, 128};

constexpr int usual_block = 128;
constexpr int usual_row_registers = 32;
constexpr int working_registers = 32;

// A thread takes this many if that saves its row a cluster.
constexpr int stretched_row_registers = 48;

// Copying takes about so many more, when no row is at work.
constexpr int copying_registers = 24;

// A loop over slabs keeps the sizes and addresses of all panels at hand.
constexpr int summing_registers = 56;

// What a block should have in flight, and so how many rounds of short rows it takes.
constexpr int slab_bytes = 16 * kib;
constexpr int most_rounds = 32;

// Of a strided matrix. Lines of fewer rows waste more at their ends; more would leave most lanes
// idle on small images.
constexpr int rows_in_line = 64;

// A block of a streamed row takes at least so many for each exchange.
constexpr int tiles_per_block = 4;

// Of a kernel's 48 KiB of static shared memory.
constexpr int most_exchange_bytes = 40 * kib;

// Compile time grows with the code for one thread's share.
constexpr int most_thread_instructions = 4096;

// Sums of columns need the whole row at once.
constexpr std::int64_t most_summed_cols = 4096;

class SlabPlanner {
 public:
  SlabPlanner(const Schedule& schedule, const Problem& problem)
      : schedule_(schedule), problem_(problem), choices_(problem.choices) {}

  std::optional<KernelPlan> plan() && {
    require_each_valid(program_, problem_);
    find_panels();
    if (!plan_.in_slabs()) return std::nullopt;
    choose_vectors();
    if (!hold() && !stream()) return std::nullopt;
    choose_rounds();
    choose_register_budget();
    explain();
    return std::move(plan_);
  }

 private:
  bool is_across() const { return !problem_.strided.empty(); }
  bool is_held() const { return plan_.storage == Storage::registers; }
  bool sums_columns() const { return !schedule_.column_sums.empty(); }

  int bytes_of(std::size_t operand) const {
    return static_cast<int>(size_of(program_.operands[operand].dtype.value()));
  }

  void find_panels() {
    std::vector<std::size_t>& panels = plan_.slabs.panels;
    for (const NodeId id : schedule_.domains.front().reads.matrices)
      panels.push_back(program_.nodes[id].as<action::Input>().operand);
    // An output takes the place of an input that lies as it does.
    std::vector<std::size_t> free = panels;
    for (const std::size_t input : panels) input_element_bytes_ += bytes_of(input);
    usual_element_bytes_ = input_element_bytes_;
    for (const Output& output : program_.outputs_with(Extent::matrix)) {
      const auto found = std::ranges::find_if(free, [&](std::size_t input) {
        return bytes_of(input) == bytes_of(output.operand) &&
               problem_.strided.has(input) == problem_.strided.has(output.operand);
      });
      if (found == free.end()) usual_element_bytes_ += bytes_of(output.operand);
      if (found != free.end()) free.erase(found);
      panels.push_back(output.operand);
    }
    for (const std::size_t operand : panels) all_element_bytes_ += bytes_of(operand);
  }

  void choose_vectors() {
    const std::int64_t least_cols = problem_.least_cols != 0 ? problem_.least_cols : problem_.cols;
    const int full = full_vector_width(program_);
    const int width = plan_.vector_width = choices_.vector_width.value_or(
        static_cast<int>(std::min<std::int64_t>(full, std::bit_floor<std::uint64_t>(least_cols))));
    plan_.alignment = problem_.alignment;
    if (!is_across() && plan_.alignment != Alignment::aligned)
      plan_.alignment = Alignment::unaligned;
    vectors_ = divide_up(problem_.cols, width);
    cost_ = VectorCost(schedule_, plan_);
    plan_.skips_rows = false;
    plan_.fenced_vectors = is_long_winded(schedule_) ? 1 : std::max(1, 4 >> problem_.spills);
  }

  int vectors_in(int registers) const {
    const int for_code =
        most_thread_instructions / (instructions_per_column(schedule_) * plan_.vector_width);
    return choices_.vectors_per_thread.value_or(
        std::max(1, std::min(registers / cost_.registers, for_code)));
  }

  // A row that is too long for the usual blocks gets larger ones, and then shorter lines.
  bool hold() {
    if (choices_.storage == Storage::streamed) return false;
    plan_.storage = Storage::registers;
    const bool must_hold = schedule_.revisits_row() || sums_columns() || choices_.storage;
    const int rows = is_across() ? rows_in_line : warp_size;
    const bool has_wide_elements = full_vector_width(program_) < 8;
    const int cluster = problem_.max_cluster;
    most_vectors_ = vectors_in(usual_row_registers);
    if (fit(rows, usual_block, 1)) return true;
    if (!must_hold) return false;
    most_vectors_ = vectors_in(is_across() ? stretched_row_registers : usual_row_registers);
    if (fit(rows, usual_block, 1)) return true;
    most_vectors_ = vectors_in(usual_row_registers);
    return fit(rows, usual_block, cluster) || fit(rows, 2 * usual_block, cluster) ||
           (has_wide_elements && fit(warp_size, 2 * usual_block, cluster)) ||
           fit(rows, 4 * usual_block, cluster) || fit(warp_size, 4 * usual_block, cluster);
  }

  bool stream() {
    if (!is_across() || sums_columns() || choices_.storage == Storage::registers) return false;
    plan_.storage = Storage::streamed;
    most_vectors_ = vectors_in(usual_row_registers / (schedule_.revisits_row() ? 2 : 1));
    for (int cluster = problem_.max_cluster; cluster > 0; cluster /= 2) {
      if (fit(rows_in_line, usual_block, cluster)) return true;
    }
    return false;
  }

  bool fit(int least_rows, int block, int most_cluster) {
    const int most_threads = choices_.threads_per_row.value_or(
        std::max(1, block / choices_.rows_per_block.value_or(least_rows)));
    const std::int64_t blocks = divide_up(
        vectors_, std::int64_t{most_threads} * most_vectors_ * (is_held() ? 1 : tiles_per_block));
    plan_.cluster = choices_.cluster.value_or(std::min(power_of_two_from(blocks), most_cluster));
    if (is_held() && blocks > plan_.cluster) return false;
    plan_.threads_per_row = choices_.threads_per_row.value_or(std::min(
        power_of_two_from(divide_up(vectors_, std::int64_t{plan_.cluster} * most_vectors_)),
        most_threads));
    plan_.rows_per_block =
        choices_.rows_per_block.value_or(std::max(least_rows, block / plan_.threads_per_row));
    if (plan_.rows_per_block % warp_size != 0 || threads_per_block(plan_) > max_threads_per_block) {
      reject(
          "{}: with strided matrices, a block must have a multiple of {} rows, and up to {} "
          "threads",
          program_.name, warp_size, max_threads_per_block);
    }
    const std::int64_t share = divide_up(vectors_, plan_.threads_per_row * plan_.cluster);
    plan_.tiles = divide_up(share, most_vectors_);
    plan_.vectors_per_thread =
        choices_.vectors_per_thread.value_or(static_cast<int>(divide_up(share, plan_.tiles)));
    plan_.slabs.most_bytes = problem_.target->shared_bytes_per_sm - static_bytes();
    return static_bytes() <= most_exchange_bytes &&
           elements_in_round() * all_element_bytes_ <= plan_.slabs.most_bytes * 3 / 4;
  }

  int elements_in_round() const {
    const int share = plan_.threads_per_row * plan_.vectors_per_thread * plan_.vector_width;
    return plan_.rows_per_block * static_cast<int>(std::min<std::int64_t>(share, problem_.cols));
  }

  // As in templates/rowjit/slab_reduce.cuh and slab_sums.cuh.
  int static_bytes() const {
    const auto posted = [](int count) { return count > 1 ? count : 0; };
    int state_bytes = 0;
    for (const Stage& stage : schedule_.stages) state_bytes += state_bytes_of(schedule_, stage);
    const int sets = sums_columns() || plan_.slabs.rounds > 1 ? 2 : 1;
    return sets * state_bytes * plan_.rows_per_block *
               (posted(plan_.threads_per_row) + posted(plan_.cluster)) +
           schedule_.sums.columns * threads_per_block(plan_) / warp_size * 4 *
               plan_.vectors_per_thread * plan_.vector_width;
  }

  int per_row_bytes() const {
    int bytes = 0;
    for (std::size_t i = 0; i < program_.operands.size(); ++i)
      bytes += program_.operands[i].extent == Extent::per_row ? bytes_of(i) : 0;
    return bytes;
  }

  void choose_rounds() {
    KernelPlan::Slabs& slabs = plan_.slabs;
    // What a row has only one of comes straight from memory, so each round waits for it.
    const int round_bytes =
        elements_in_round() * usual_element_bytes_ + plan_.rows_per_block * per_row_bytes() / 2;
    if (is_held() && plan_.cluster == 1 && 2 * static_bytes() <= most_exchange_bytes)
      slabs.rounds = std::clamp((slab_bytes + round_bytes / 2) / round_bytes, 1, most_rounds);
    slabs.frees_inputs =
        is_held() && slabs.rounds == 1 && plan_.threads_per_row > 1 && !schedule_.stages.empty();
    const int element_bytes =
        slabs.frees_inputs
            ? std::max(input_element_bytes_, all_element_bytes_ - input_element_bytes_)
            : usual_element_bytes_;
    slabs.most_bytes = problem_.target->shared_bytes_per_sm - static_bytes();
    // Lines leave a little room between them.
    slabs.usual_bytes =
        std::min(slabs.rounds * elements_in_round() * element_bytes * 9 / 8, slabs.most_bytes);
  }

  void choose_register_budget() {
    const Target& target = *problem_.target;
    const int threads = threads_per_block(plan_);
    const int loose = static_cast<int>(
        problem_.least_cols != 0 ? plan_.vector_width - 1 : problem_.cols % plan_.vector_width);
    const int for_sums = schedule_.sums.columns * (plan_.vectors_per_thread + loose) +
                         (sums_columns() ? summing_registers : 0);
    const int for_row = std::max(
        plan_.vectors_per_thread * cost_.registers + loose * cost_.matrices, copying_registers);
    const bool has_more_at_hand = cost_.column_registers > (cost_.matrices > 1 ? 0 : 8);
    const bool quantizes = std::ranges::any_of(
        plan_.slabs.panels, [&](std::size_t operand) { return bytes_of(operand) == 1; });
    const int for_work = working_registers + (is_long_winded(schedule_) || quantizes ? 8 : 0) +
                         (has_more_at_hand ? 8 : 0) + (is_held() ? 0 : 16);
    const int registers = for_row + for_sums + for_work + 16 * problem_.spills;
    const int with_room = target.shared_bytes_per_sm / (plan_.slabs.usual_bytes + static_bytes());
    plan_.blocks_per_sm = choices_.blocks_per_sm.value_or(
        std::max(1, std::min(target.resident_blocks(threads, registers), with_room)));
    if (target.register_budget(threads, plan_.blocks_per_sm) == 0)
      reject("{}: an SM has no room for {} blocks of {} threads", program_.name,
             plan_.blocks_per_sm, threads);
  }

  void explain() {
    plan_.reasons = {
        formatted("{}, so a block copies {} rows to shared memory as they lie.",
                  is_across() ? "A row's elements are not neighbours" : "Rows are very short",
                  plan_.rows_per_block * plan_.slabs.rounds),
        formatted("{} of {} to a row gives each thread {}{}.", counted(plan_.cluster, "block"),
                  counted(plan_.threads_per_row, "thread"),
                  counted(plan_.vectors_per_thread, "vector"),
                  is_held() ? "" : formatted(" of each of {}", counted(plan_.tiles, "tile")))};
  }

  const Schedule& schedule_;
  const Program& program_ = schedule_.program;
  const Problem& problem_;
  const PlanChoices& choices_;
  KernelPlan plan_;
  VectorCost cost_;
  std::int64_t vectors_ = 0;
  int most_vectors_ = 1;

  // For one row and column: in the inputs' panels, in those that most calls need, and in all.
  int input_element_bytes_ = 0;
  int usual_element_bytes_ = 0;
  int all_element_bytes_ = 0;
};

bool has_very_short_rows(const Schedule& schedule, const Problem& problem) {
  if (problem.regime != Regime::many_rows || problem.choices != PlanChoices{}) return false;
  const auto limits = schedule.column_sums.empty() ? most_row_bytes : most_summed_row_bytes;
  return problem.cols * vector_bytes / full_vector_width(schedule.program) <=
         limits.at(static_cast<std::size_t>(problem.alignment));
}

}  // namespace

std::int64_t most_cols_in_slabs(const Program& program) {
  const auto matrices = std::ranges::count(program.operands, Extent::matrix, &Operand::extent);
  if (!is_plain(program) || names_axes(program.operands.front()) ||
      std::cmp_greater(matrices, max_panels)) {
    return 0;
  }
  return sums_of(program, action::SumKind::columns).empty() ? max_cols : most_summed_cols;
}

std::optional<KernelPlan> plan_slabs(const Schedule& schedule, const Problem& problem) {
  const bool gains = problem.strided.empty() ? has_very_short_rows(schedule, problem)
                                             : problem.alignment != Alignment::unaligned;
  if (!gains || !schedule.is_plain || problem.batch_invariant ||
      problem.cols > most_cols_in_slabs(schedule.program)) {
    return std::nullopt;
  }
  return SlabPlanner(schedule, problem).plan();
}

}  // namespace rowjit::detail
