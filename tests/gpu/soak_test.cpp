// A long run of mixed kernels on several streams: the bits stay the same, and so does the memory.
#include <malloc.h>

#include <deque>

#include "gpu/fixtures.hpp"

namespace rowjit::testing {
namespace {

constexpr std::int64_t rows = 40;

// One operation on a stream of its own. It takes two inputs in turn, so a launch that wrote nothing
// would show too. Fetching every result would take minutes, so the GPU counts what differs.
class Worker {
 public:
  Worker(const Runtime& runtime, Request request)
      : runtime_(runtime), request_(std::move(request)), kernel_(runtime.kernel(request_)) {
    for (int turn = 0; turn < 2; ++turn) {
      x_.push_back(Matrix(request_.dtype, rows, request_.cols).randomize(turn + 1));
      differences_.emplace_back(DType::f32, rows, 1);
      gpu().fill(differences_[turn].view().data, std::byte{0}, rows * sizeof(float));
      expected_.push_back(new_output());
    }
    gpu().synchronize();
    for (int turn = 0; turn < 2; ++turn) launch(turn, expected_[turn]);
    own_.synchronize();
    CHECK(is_right(request_.op, x_[0].rows(0, 2), expected_[0].rows(0, 2)));
    CHECK_FALSE(same_bits(expected_[0].view(), expected_[1].view()));
  }

  void take_both_turns() const {
    static const Formula count(
        "in a[rows, cols], b[rows, cols], before[rows]\n"
        "out after = before + sum(where(a == b, 0, 1))");
    for (int turn = 0; turn < 2; ++turn) {
      launch(turn, y_);
      runtime_.run(count.op(),
                   {{"a", y_.view()},
                    {"b", expected_[turn].view()},
                    {"before", differences_[turn].view()},
                    {"after", differences_[1 - turn].view()}},
                   own_.stream());
    }
  }

  double differences() const {
    own_.synchronize();
    const Snapshot counts(differences_[0].view());
    double total = 0;
    for (std::int64_t row = 0; row < rows; ++row) total += counts.at(row);
    return total;
  }

 private:
  Matrix new_output() const {
    const bool is_matrix = operands_of(request_).back().extent == Extent::matrix;
    return {request_.dtype, rows, is_matrix ? request_.cols : 1};
  }

  void launch(int turn, const Matrix& y) const {
    kernel_.launch({{"x", x_[turn].view()}, {"y", y.view()}}, own_.stream());
  }

  const Runtime& runtime_;
  Request request_;
  Kernel kernel_;
  tools::Gpu own_;
  std::vector<Matrix> x_;
  std::vector<Matrix> expected_;
  std::vector<Matrix> differences_;
  Matrix y_ = new_output();
};

struct Memory : detail::DriverLibrary {
  ROWJIT_DRIVER_FUNCTION(cuMemGetInfo, 3020);

  std::size_t used_on_gpu() const {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cuMemGetInfo(&free, &total), "cuMemGetInfo");
    return total - free;
  }

  static std::size_t used_on_host() { return mallinfo2().uordblks + mallinfo2().hblkhd; }
};

TEST_CASE("more than 100,000 launches give the same bits, and take no more memory", "[soak]") {
  const std::map<std::string, std::string> unweighted{{"weight", "false"}};
  const Runtime plain;
  const Runtime dependent({.dependent_launch = true});
  std::deque<Worker> workers;
  for (const Request& request : std::vector<Request>{
           {"softmax", 65536, DType::bf16, {}, rows, {}, {.cluster = 16}},
           {"softmax", 50257, DType::f32, {}, rows, {}, {.cluster = 8}},
           {"log_softmax", 32000, DType::f16, {}, rows, {}, {.cluster = 4}},
           {"rms_norm", 16384, DType::bf16, unweighted, rows, {}, {.cluster = 2}},
           {"layer_norm", 769, DType::f32, unweighted},
           {"layer_norm", 40000, DType::f32, unweighted, rows, {}, {.storage = Storage::streamed}},
           {"logsumexp", 128256, DType::f32, {}, rows},
           {"sum", 128, DType::f32}}) {
    workers.emplace_back(workers.size() % 2 == 0 ? plain : dependent, request);
  }
  const auto soak = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      for (const Worker& worker : workers) worker.take_both_turns();
    }
    for (const Worker& worker : workers) CHECK(worker.differences() == 0);
  };
  soak(1000);
  const Memory memory;
  const std::size_t on_gpu = memory.used_on_gpu();
  const std::size_t on_host = Memory::used_on_host();
  constexpr int rounds = 7000;
  REQUIRE(2 * workers.size() * rounds > 100'000);
  soak(rounds);
  CHECK(memory.used_on_gpu() <= on_gpu);
  // Less than a byte for each launch.
  CHECK(Memory::used_on_host() < on_host + 100'000);
}

}  // namespace
}  // namespace rowjit::testing
