#include "plan/row_planner.hpp"

#include <algorithm>
#include <bit>

#include "plan/alignment.hpp"
#include "plan/choices.hpp"
#include "plan/domains.hpp"
#include "plan/intensity.hpp"
#include "plan/pacing.hpp"
#include "plan/registers.hpp"
#include "plan/shared_memory.hpp"
#include "plan/vector_cost.hpp"
#include "support/arithmetic.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// Larger blocks leave too few on an SM for one's loads to overlap another's arithmetic.
constexpr int largest_default_block = 512;

// With more of the row than this, a thread of the largest default block would spill.
constexpr int most_row_registers = 72;

// Compile time grows with the unrolled code.
constexpr int most_default_vectors = 32;

// In instructions for each byte: more than the norms and their gradients take.
constexpr double heavy_intensity = 3.75;

// For each column. With more, memory hardly counts, and unrolled code takes minutes to compile.
constexpr int most_unrolled_instructions = 256;

// In shorter rows, most vectors would be at an end.
constexpr int least_realigned_cols = 64;

// Up to here, a kernel that sums columns is quicker an element at a time than realigning.
constexpr int most_cols_summed_singly = 512;

// The threads whose vectors make a 128-byte cache line.
constexpr int line_threads = 8;

class RowPlanner {
 public:
  RowPlanner(const Schedule& schedule, const Problem& problem)
      : schedule_(schedule), problem_(problem), choices_(problem.choices) {}

  KernelPlan plan() && {
    require_valid_choices(program_, problem_);
    choose_vectors(has_vectors());
    choose_storage();
    spread_row();
    choose_rows_per_block();
    confirm_realigning();
    choose_registers(schedule_, problem_, tuning_, plan_);
    choose_pacing(schedule_, problem_, tuning_, plan_);
    if (problem_.spills > 0)
      plan_.because("The first plan spilled, so this one leaves more registers free.");
    return std::move(plan_);
  }

 private:
  // A thread's sums need it to have the same columns in every row.
  bool can_shift() const { return can_be_shifted(schedule_) && schedule_.column_sums.empty(); }

  bool sums_singly() const {
    return !schedule_.column_sums.empty() && problem_.cols <= most_cols_summed_singly &&
           problem_.regime == Regime::many_rows && choices_ == PlanChoices{};
  }

  bool has_vectors() const {
    if (problem_.alignment == Alignment::aligned) return true;
    if (problem_.alignment == Alignment::shifted && can_shift()) return true;
    // Pins that name no width count single elements here, as stored ones do.
    if (!schedule_.is_plain || choices_ != PlanChoices{.cluster = choices_.cluster}) return false;
    if (problem_.cols < least_realigned_cols || !problem_.strided.empty()) return false;
    if (schedule_.column_sums.empty()) return true;
    if (sums_singly()) return false;
    // Sums in scratch would not be aligned with the vectors.
    RowPlanner trial(schedule_, problem_);
    trial.choose_vectors(true);
    trial.choose_storage();
    return trial.plan_.storage == Storage::registers;
  }

  void choose_vectors(bool has_vectors) {
    int widest = widest_vector(program_, problem_);
    if (problem_.batch_invariant)
      widest = std::min<std::int64_t>(widest, std::bit_floor<std::uint64_t>(problem_.cols));
    const int width = choices_.vector_width.value_or(has_vectors ? widest : 1);
    plan_.vector_width = width;
    plan_.alignment = alignment_for(problem_, width);
    if (plan_.alignment == Alignment::shifted && !can_shift()) {
      if (!schedule_.is_plain)
        reject("{}: parts and groups of columns need aligned rows, or vector_width 1",
               program_.name);
      plan_.alignment = Alignment::unaligned;
    }
    plan_.is_realigned = plan_.is_piecewise() && schedule_.is_plain && problem_.strided.empty();
    vectors_ = vectors_in(schedule_, schedule_.domains.front(), plan_);
    cost_ = VectorCost(schedule_, plan_);
    group_threads_ = threads_per_group(schedule_, plan_);

    if (choices_.vector_width) {
      plan_.because("The vector width is pinned.");
    } else if (!problem_.strided.empty()) {
      plan_.because("A row's elements are not neighbours, so they move one at a time.");
    } else if (!has_vectors) {
      plan_.because("Rows start at different offsets, so no vector suits them all.");
    } else if (width < full_vector_width(program_)) {
      plan_.because("Vectors of {} are the widest that divide the row.", width);
    } else {
      plan_.because("{} make {} bytes of the widest matrix.", counted(width, "element"),
                    vector_bytes);
    }
    if (plan_.alignment == Alignment::shifted) {
      plan_.because(
          "Rows may start or end inside a vector, so their ends go an element at a time.");
    }
  }

  // The row passes between the blocks twice. That gains for one row, not for 32, and 256 take over
  // half as long again. One plan serves all of those calls, so it takes a pin.
  bool shares_transforms() const {
    return choices_.cluster > 1 && can_share_transforms(schedule_) && !plan_.is_piecewise();
  }

  int largest_cluster() const {
    const bool shares_blocks = choices_.rows_per_block.value_or(1) > 1 ||
                               choices_.threads_per_row.value_or(warp_size) < warp_size;
    // Each block works out a scatter for itself.
    const bool keeps = !shares_transforms() && std::ranges::any_of(schedule_.kept, [&](NodeId id) {
      return !program_.nodes[id].is<action::Scatter>();
    });
    if (keeps && choices_.cluster > 1)
      reject(
          "{}: what it finds by group, by selection or by this transform stays in one block, so "
          "cluster must be 1",
          program_.name);
    return choices_.cluster.value_or(shares_blocks || keeps ? 1 : problem_.max_cluster);
  }

  // Blocks shrink until the pinned number of them leaves the row as many registers as the work.
  // Many matrices or sums shrink them until a thread has room for one vector of each.
  int largest_block() const {
    const int registers = 2 * std::max(least_working_registers, cost_.registers);
    const int threads =
        std::min(problem_.target->registers_per_sm / registers,
                 problem_.target->shared_bytes_per_sm * 3 / 4 / std::max(1, cost_.sum_bytes)) /
        choices_.blocks_per_sm.value_or(1);
    return std::clamp(threads / warp_size * warp_size, warp_size, max_threads_per_block);
  }

  int most_threads(int limit = largest_default_block) const {
    const int room = std::max(1, largest_block() / choices_.rows_per_block.value_or(1));
    const int valid = room < warp_size ? static_cast<int>(std::bit_floor<unsigned>(room))
                                       : room / warp_size * warp_size;
    return choices_.threads_per_row.value_or(std::min(valid, limit));
  }

  // That a thread has room for, in a block with this many threads to a row.
  int most_vectors(int threads_per_row) const {
    const int threads = std::clamp(threads_per_row * choices_.rows_per_block.value_or(1), warp_size,
                                   max_threads_per_block);
    const int budget =
        problem_.target->register_budget(threads, choices_.blocks_per_sm.value_or(1));
    const int registers =
        std::min(most_row_registers - registers_for(reshapings_), budget - least_working_registers);
    const int with_sums =
        problem_.target->shared_bytes_per_sm * 7 / 8 /
        (choices_.blocks_per_sm.value_or(1) * threads * std::max(1, cost_.sum_bytes));
    return std::clamp(std::min(registers / cost_.registers, with_sums), 1, most_default_vectors);
  }

  bool has_several_to_read() const {
    return std::ranges::count_if(schedule_.domains, [](const Domain& domain) {
             return !domain.reads.matrices.empty();
           }) > 1;
  }

  void choose_storage() {
    const std::int64_t capacity =
        std::int64_t{largest_cluster()} * most_threads() *
        choices_.vectors_per_thread.value_or(most_vectors(most_threads()));
    const bool fits = vectors_ <= capacity;
    const bool revisits = schedule_.revisits_row();
    // Streamed sums go through scratch, which is far slower than shared memory.
    // Streamed domains would wait for their loads in turn.
    const bool should_hold = revisits || cost_.sum_bytes > 0 || has_several_to_read();
    if (choices_.storage == Storage::registers && !fits) {
      reject("{}: storage in registers holds at most {} columns with these choices, not {}",
             program_.name, capacity * plan_.vector_width, problem_.cols);
    }
    const bool holds = (should_hold && fits) || shares_transforms();
    plan_.storage = choices_.storage.value_or(holds ? Storage::registers : Storage::streamed);

    const Access held = cost_.sum_bytes > 0 ? Access::accumulate : Access::hold;
    const Access streamed = revisits ? Access::read_again : Access::read_once;
    const Access access = plan_.storage == Storage::registers ? held : streamed;
    choose_tuning(access);
    if (choices_.storage) {
      plan_.because("The storage is pinned.");
    } else if (access == held) {
      plan_.because(
          "The row is needed after its reduction and fits in registers, so it is read once.");
    } else if (access == Access::read_once) {
      plan_.because(
          "Nothing needs the row after its reduction, so it streams past and is not held.");
    } else {
      plan_.because("{} can hold {} columns; this row is longer, so each pass reads it again.",
                    counted(largest_cluster(), "block"), capacity * plan_.vector_width);
    }
  }

  bool shares_entries() const {
    return std::ranges::any_of(program_.operands, [](const Operand& operand) {
      return is_table(operand) && operand.extent == Extent::per_column;
    });
  }

  bool is_masking() const {
    const std::vector<NodeId>& read = schedule_.domains.front().reads.matrices;
    const auto repeats = [&](NodeId id) {
      return program_.nodes[id].as<action::Input>().part.repeat > 1;
    };
    return schedule_.stages.empty() && group_threads_ == 0 && read.size() == 2 &&
           std::ranges::any_of(read, repeats) && vectors_ * cost_.bytes > 64 * kib;
  }

  void choose_tuning(Access access) {
    // With few rows, a second matrix should not bring more blocks, which would only queue up.
    const bool counts_one_matrix = access == Access::hold && problem_.regime == Regime::few_rows;
    const int matrices = counts_one_matrix ? cost_.matrices : 1;
    const bool sums_by_column = cost_.sum_bytes > 0 && plan_.is_realigned;
    const bool is_intense =
        cost_.matrices > 1 && instructions_per_byte(schedule_) > heavy_intensity;
    const Traits traits{.is_weighted = cost_.column_registers > 0,
                        .is_heavy = is_intense || sums_by_column,
                        .is_indexed = shares_entries(),
                        .is_masking = is_masking(),
                        .has_groups = group_threads_ > 0,
                        .regroups = std::ranges::count_if(program_.nodes, &Node::is_local) > 1};
    tuning_ = tuning_for(access, problem_.regime, vectors_ * cost_.bytes / matrices, traits);
    tuning_.thread_bytes *= matrices;
    // Each element then takes a register, and another for its group's maximum.
    if (group_threads_ > 0 && plan_.vector_width == 1) tuning_.thread_bytes /= 2;

    if (access == Access::hold && widens(plan_, cost_)) tuning_.thread_bytes /= 2;
    // With 64 columns, a thread does enough of a transform by itself to spare it a pass.
    if (largest_transform(schedule_) >= 512 && problem_.regime == Regime::many_rows)
      tuning_.thread_bytes = cost_.bytes * std::min(64 / plan_.vector_width, most_default_vectors);
    if (plan_.vector_width == 1 && schedule_.is_plain && sums_singly()) {
      tuning_.thread_bytes = 8 * cost_.bytes;
      tuning_.short_row_block = 128;
    }

    // A cluster would pay for an exchange of many sums, or for the barrier before a scatter, after
    // very little of the row.
    if (access == Access::read_once && problem_.regime == Regime::many_rows &&
        (cost_.matrices > 4 || !schedule_.scattered.empty())) {
      tuning_.tiles_per_block = 64;
    }

    // The table's block sizes assume the table's share for each thread, and room for it.
    const bool sums_columns = access == Access::accumulate;
    if (choices_.vectors_per_thread || choices_.threads_per_row) {
      tuning_.block_threads = std::min(tuning_.block_threads, sums_columns ? 256 : 512);
      tuning_.short_row_block =
          std::min(tuning_.short_row_block, problem_.regime == Regime::few_rows ? warp_size : 128);
      return;
    }
    // The largest blocks leave a thread 64 registers, which is enough only for simple work.
    const bool is_simple =
        cost_.matrices == 1 && cost_.column_registers == 0 && !plan_.is_realigned;
    if (reshapings_ > 0 || !is_simple) {
      tuning_.block_threads = std::min(tuning_.block_threads, largest_default_block);
    }
    // If its sums leave room for only one block on an SM, that block should be a large one.
    const int block_sums =
        tuning_.thread_bytes / cost_.bytes * cost_.sum_bytes * tuning_.block_threads;
    if (sums_columns && tuning_.block_threads < largest_default_block &&
        2 * block_sums > problem_.target->shared_bytes_per_sm) {
      tuning_.thread_bytes /= 2;
      tuning_.block_threads *= 2;
    }
  }

  void spread_row() {
    const bool is_held = plan_.storage == Storage::registers;
    const int limit = is_held ? largest_default_block : max_threads_per_block;
    const int block_threads =
        choices_.threads_per_row.value_or(std::min(tuning_.block_threads, most_threads(limit)));
    const int wanted_vectors = choices_.vectors_per_thread.value_or(
        std::clamp(tuning_.thread_bytes / cost_.bytes, 1, most_vectors(block_threads)));

    // A row a little over a power of two gives each thread a little more, and keeps the cluster.
    const int tolerated_vectors =
        choices_.vectors_per_thread.value_or(wanted_vectors + wanted_vectors / 8);
    // A block that goes round a loop anyway is better off with another tile than with short ones.
    const int block_vectors = tuning_.tiles_per_block > 1 && !choices_.vectors_per_thread
                                  ? (wanted_vectors + wanted_vectors / 4) * tuning_.tiles_per_block
                                  : tolerated_vectors * tuning_.tiles_per_block;
    const std::int64_t blocks = divide_up(vectors_, std::int64_t{block_vectors} * block_threads);
    plan_.cluster = choices_.cluster.value_or(static_cast<int>(
        std::min<std::uint64_t>(std::bit_ceil<std::uint64_t>(blocks), largest_cluster())));

    const std::int64_t threads =
        std::min<std::int64_t>(divide_up(vectors_, std::int64_t{wanted_vectors} * plan_.cluster),
                               is_held && blocks > plan_.cluster ? most_threads() : block_threads);
    plan_.threads_per_row =
        choices_.threads_per_row.value_or(round_threads(static_cast<int>(threads)));
    if (group_threads_ > 0) fit_groups();
    if (shares_transforms()) fit_transforms();

    if (is_held && cost_.sum_bytes > 0 && plan_.cluster == 1 && plan_.vector_width == 8 &&
        problem_.regime == Regime::many_rows && choices_ == PlanChoices{} && group_threads_ == 0) {
      fill_summing_block(wanted_vectors);
    }

    const std::int64_t row_threads = std::int64_t{plan_.threads_per_row} * plan_.cluster;
    const std::int64_t share = divide_up(vectors_, row_threads);
    plan_.tiles = is_held ? 1 : divide_up(share, tolerated_vectors);
    plan_.vectors_per_thread =
        choices_.vectors_per_thread.value_or(static_cast<int>(divide_up(share, plan_.tiles)));

    plan_.because("With {} rows, {} of {} to a row gives each thread {}{}.",
                  problem_.regime == Regime::few_rows ? "few" : "many",
                  counted(plan_.cluster, "block"), counted(plan_.threads_per_row, "thread"),
                  counted(share, "vector"),
                  plan_.tiles > 1 ? formatted(", {} at a time", plan_.vectors_per_thread) : "");
  }

  void fit_groups() {
    const int each = group_threads_;
    if (choices_.threads_per_row && plan_.threads_per_row % each != 0) {
      reject("{}: threads_per_row must be a multiple of the {} that share a group", program_.name,
             each);
    }
    plan_.threads_per_row = static_cast<int>(divide_up(plan_.threads_per_row, each)) * each;
  }

  // A column's block must be a few bits of its index, and its place there the others.
  void fit_transforms() {
    if (!choices_.threads_per_row)
      plan_.threads_per_row = static_cast<int>(std::bit_ceil<unsigned>(plan_.threads_per_row));
    const int threads = plan_.cluster * plan_.threads_per_row;
    if (plan_.storage != Storage::registers)
      reject("{}: a cluster shares a transform only with storage in registers", program_.name);
    if (vectors_ % threads != 0) {
      reject("{}: to share a transform, a cluster's {} threads must divide the row's {}",
             program_.name, threads, counted(vectors_, "vector"));
    }
  }

  // A block that sums columns has its SM to itself. With 16-bit rows its turns are long, and it
  // cannot afford to leave a quarter of its vectors unused.
  void fill_summing_block(int wanted_vectors) {
    const int block = tuning_.short_row_block;
    const int rows = block / plan_.threads_per_row;
    const std::int64_t room = std::int64_t{block} * wanted_vectors;
    if (plan_.threads_per_row <= warp_size) {
      // Two half blocks overlap their turns.
      if (rows * vectors_ < room && vectors_ > 2 * plan_.threads_per_row)
        tuning_.short_row_block /= 2;
    } else if (rows * vectors_ < room * 3 / 4) {
      // One more vector for each thread may seat more rows. With many matrices and sums, it spills.
      if (cost_.matrices > 3 && schedule_.column_sums.size() > 2) return;
      const int threads = block / (rows + 1) / warp_size * warp_size;
      const int vectors = std::min(wanted_vectors + 1, most_vectors(block));
      if (vectors_ <= std::int64_t{threads} * vectors) plan_.threads_per_row = threads;
    }
  }

  // Up to a whole number of warps, or to a part of one that shuffles can span.
  int round_threads(int threads) const {
    if (threads >= warp_size || plan_.cluster > 1) {
      return static_cast<int>(divide_up(threads, warp_size)) * warp_size;
    }
    // A row's threads should cover a whole line in one access, if the row is that long. Those
    // that wait for an entry of a table gain more by having twice as much to load.
    const bool takes_half = shares_entries() && problem_.regime == Regime::many_rows &&
                            cost_.sum_bytes == 0 && plan_.storage == Storage::registers;
    const auto line = static_cast<int>(
        std::min<std::int64_t>(vectors_, takes_half ? line_threads / 2 : line_threads));
    const auto to_fill_warp =
        static_cast<int>(divide_up(warp_size, choices_.rows_per_block.value_or(warp_size)));
    const int wanted = std::max({threads, line, to_fill_warp});
    return std::min(static_cast<int>(std::bit_ceil<unsigned>(wanted)), most_threads());
  }

  void choose_rows_per_block() {
    const auto thread_sums = static_cast<int>(std::min<std::int64_t>(
        divide_up(dynamic_shared_bytes(schedule_, plan_), plan_.threads_per_row),
        problem_.target->shared_bytes_per_sm));
    const int with_sums = problem_.target->shared_bytes_per_sm /
                          std::max(1, thread_sums * choices_.blocks_per_sm.value_or(1));
    const int block = std::min({tuning_.short_row_block, largest_block(),
                                std::max(warp_size, with_sums / warp_size * warp_size)});
    const int several = std::max(1, block / plan_.threads_per_row);
    plan_.rows_per_block = choices_.rows_per_block.value_or(plan_.cluster > 1 ? 1 : several);
    const int threads = threads_per_block(plan_);
    if (threads % warp_size != 0 || threads > max_threads_per_block) {
      reject(
          "{}: threads_per_row {} and rows_per_block {} make a block of {}; it must have a "
          "multiple of {} threads, up to {}",
          program_.name, plan_.threads_per_row, plan_.rows_per_block, threads, warp_size,
          max_threads_per_block);
    }
    if (plan_.rows_per_block > 1 && !choices_.rows_per_block) {
      plan_.because("Rows are short, so {} share a block.", plan_.rows_per_block);
    }
  }

  // As in templates/rowjit/realign.cuh, the ends of runs wait in static shared memory.
  void confirm_realigning() {
    const int lanes = std::min(plan_.threads_per_row, warp_size);
    const auto matrices = std::ranges::count(program_.operands, Extent::matrix, &Operand::extent);
    const std::int64_t runs = threads_per_block(plan_) / lanes * plan_.vectors_per_thread;
    plan_.is_realigned &= lanes >= 4 && 2 * matrices * runs * vector_bytes <= 32 * kib;
    if (plan_.is_realigned)
      plan_.because("Rows may start anywhere, so vectors are shifted on their way.");
  }

  const Schedule& schedule_;
  const Program& program_ = schedule_.program;
  const Problem& problem_;
  const PlanChoices& choices_;
  // Whether one form of an invariant kernel spills must not decide the order of its sums.
  const int reshapings_ = problem_.batch_invariant ? 0 : shortfalls_of(problem_);
  KernelPlan plan_;
  std::int64_t vectors_ = 0;
  int group_threads_ = 0;
  VectorCost cost_;
  Tuning tuning_{};
};

}  // namespace

KernelPlan plan_rows(const Schedule& schedule, const Problem& problem) {
  const int instructions = instructions_per_column(schedule);
  if (instructions <= most_unrolled_instructions || problem.choices != PlanChoices{}) {
    return RowPlanner(schedule, problem).plan();
  }
  Problem rolled = problem;
  rolled.choices = {.storage = Storage::streamed, .vectors_per_thread = 1};
  if (instructions > 4 * most_unrolled_instructions) rolled.choices.vector_width = 1;
  KernelPlan plan = RowPlanner(schedule, rolled).plan();
  plan.reasons.insert(
      plan.reasons.begin(),
      formatted("A column takes about {} instructions, which pins a plan with short code.",
                instructions));
  return plan;
}

}  // namespace rowjit::detail
