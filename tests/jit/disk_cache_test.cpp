#include "jit/disk_cache.hpp"

#include <random>
#include <set>

#include "common/catch.hpp"
#include "common/temp_dir.hpp"
#include "jit/file_lock.hpp"
#include "rowjit/cache.hpp"
#include "support/files.hpp"

namespace rowjit::detail {
namespace {

namespace fs = std::filesystem;

CacheKey key_of(const CompileJob& job, const char* compiler) { return {digest_of(job), compiler}; }

const CacheKey key = key_of({"source", {}, {}}, "13.0.88");

struct CacheFixture {
  DiskCache::Result get(const fs::path& folder) {
    return DiskCache({.writable_dir = folder}, reporter).get(key, [&] {
      ++builds;
      return Entry{"a kernel", {cubin, {40, 128, 0}}};
    });
  }

  DiskCache::Result get() { return get(dir.path()); }

  const std::string cubin{
      "\x7f"
      "ELF\n\0\xff and so on",
      17};
  testing::TempDir dir;
  fs::path file = dir.path() / key.file_name();
  std::vector<std::string> warnings;
  Reporter reporter{[this](std::string_view text) { warnings.emplace_back(text); }, {}};
  int builds = 0;
};

TEST_CASE_METHOD(CacheFixture, "an entry is built once and read back whole") {
  CHECK_FALSE(get().from_disk);
  const auto again = get();
  CHECK(again.from_disk);
  CHECK(again.entry.binary.cubin == cubin);
  CHECK(again.entry.binary.resources.registers == 40);
  CHECK(builds == 1);
  CHECK(dir.files() == std::vector{file});
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(CacheFixture, "any damage to an entry is noticed, and it is built again") {
  get();
  const std::string sound = read_file(file, max_entry_bytes);
  std::mt19937 random(1);
  for (std::size_t i = 0; i < 2 * sound.size(); ++i) {
    std::string damaged = sound;
    const std::size_t at = i / 2;
    if (i % 2 == 0) damaged.resize(at);
    if (i % 2 == 1) damaged[at] = static_cast<char>(damaged[at] ^ (1 << random() % 8));
    write_file(file, damaged);
    const auto result = get();
    REQUIRE_FALSE(result.from_disk);
    REQUIRE(read_file(file, max_entry_bytes) == sound);
  }
  CHECK(warnings.size() == 2 * sound.size());
}

TEST_CASE_METHOD(CacheFixture, "an entry under another's name is not used") {
  write_file(file, encode_entry({key.digest, "13.0.48"}, {"other", {"bytes", {}}}));
  CHECK(get().entry.binary.cubin == cubin);
  CHECK_THAT(warnings.at(0), containing("another kernel"));
}

TEST_CASE_METHOD(CacheFixture, "a folder that cannot be written costs only a warning") {
  write_file(dir.path() / "file", "");
  CHECK(get(dir.path() / "file" / "cache").entry.binary.cubin == cubin);
  CHECK_THAT(warnings.at(0), containing("memory only"));
}

TEST_CASE_METHOD(CacheFixture, "a writer that last saw an empty folder still keeps to the limit") {
  constexpr std::uint64_t limit = 4 << 20;
  const CacheSettings settings{.writable_dir = dir.path(), .max_bytes = limit};
  const DiskCache slow(settings, reporter);
  const DiskCache quick(settings, reporter);
  const auto add = [&](const DiskCache& cache, std::size_t bytes) {
    cache.get(key_of({std::to_string(++builds), {}, {}}, "13.0.88"), [&] {
      return Entry{"a kernel", {std::string(bytes, '.'), {}}};
    });
    std::uint64_t total = 0;
    for (const fs::path& path : dir.files()) total += fs::file_size(path);
    CHECK(total <= limit);
  };
  add(slow, 1);
  for (int i = 0; i < 16; ++i) add(quick, limit / 16 - 400);
  for (int i = 0; i < 16; ++i) add(slow, 1000);
  CHECK(warnings.empty());
}

TEST_CASE("a lock that is held too long is given up on") {
  const testing::TempDir dir;
  const FileLock holder(dir.path() / "lock", {});
  CHECK(holder.is_held());
  CHECK_FALSE(FileLock(dir.path() / "lock", std::chrono::milliseconds(10)).is_held());
}

TEST_CASE("the key covers the source, each header, each option and the compiler") {
  const std::array<Header, 1> header{{{"a.cuh", "one"}}};
  const std::array<Header, 1> edited{{{"a.cuh", "two"}}};
  const std::set<std::string> names{
      key_of({"s", header, {"-a", "-b"}}, "13.0.88").file_name(),
      key_of({"t", header, {"-a", "-b"}}, "13.0.88").file_name(),
      key_of({"s", edited, {"-a", "-b"}}, "13.0.88").file_name(),
      key_of({"s", header, {"-a", "-c"}}, "13.0.88").file_name(),
      key_of({"s", header, {"-a-b"}}, "13.0.88").file_name(),
      key_of({"s", header, {"-a", "-b"}}, "13.0.48").file_name(),
  };
  CHECK(names.size() == 6);
}

TEST_CASE_METHOD(CacheFixture, "pruning and clearing leave other files, and those in use, alone") {
  get();
  const auto add = [&](const std::string& name, int minutes_old) {
    const fs::path path = dir.path() / name;
    write_file(path, "x");
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::minutes(minutes_old));
  };
  add(CacheKey{key.digest, "13.0.48"}.file_name(), 0);
  add(key.file_name() + ".0123456789abcdef.tmp", 60);
  add(key.file_name() + ".456789abcdef0123.tmp", 0);
  add(key.file_name() + ".backup", 60);
  add("notes.tmp", 60);
  CHECK(list_cache(dir.path()).size() == 2);
  CHECK(prune_cache(dir.path()).files == 2);
  CHECK(get().from_disk);
  CHECK(clear_cache(dir.path()).files == 1);
  CHECK(dir.files().size() == 3);
  CHECK(list_cache(dir.path() / "missing").empty());
}

TEST_CASE_METHOD(CacheFixture, "pruning keeps an entry that it could not read") {
  // Reading this fails, even for root.
  fs::create_symlink("/proc/self/mem", file);
  const std::vector<CacheEntry> entries = list_cache(dir.path());
  CHECK_THAT(entries.at(0).problem, containing("cannot read"));
  CHECK(prune_cache(dir.path()).files == 0);
}

TEST_CASE("an entry of format 1 opens") {
  const std::vector<CacheEntry> entries = list_cache(ROWJIT_SOURCE_DIR "/tests/jit/cache-v1");
  REQUIRE(entries.size() == 1);
  CHECK(entries[0].problem.empty());
  CHECK(entries[0].description == "sum of 4 columns: x f32, y f32");
  CHECK(entries[0].compiler == "13.0.88");
}

}  // namespace
}  // namespace rowjit::detail
