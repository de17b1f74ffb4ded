#include "cli/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "cli/kernel_options.hpp"
#include "support/errors.hpp"

namespace rowjit::tools {

std::size_t job_count(const std::string& jobs) {
  constexpr std::int64_t max_jobs = 1024;
  if (jobs.empty()) return std::max(1U, std::thread::hardware_concurrency());
  const std::int64_t count = parse_integer("--jobs", jobs);
  if (count < 1 || count > max_jobs) {
    detail::reject("--jobs must be from 1 to {}, not {}", max_jobs, count);
  }
  return count;
}

void in_parallel(std::size_t count, std::size_t jobs,
                 const std::function<void(std::size_t, std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  const auto take_items = [&](std::size_t worker) {
    try {
      for (std::size_t item = next++; item < count; item = next++) work(item, worker);
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min(jobs, count)) {
    workers.push_back(std::async(std::launch::async, take_items, workers.size()));
  }
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace rowjit::tools
