#include "runtime/settings.hpp"

#include <cstdio>

#include "jit/line_info.hpp"
#include "rowjit/cache.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/parse.hpp"

namespace rowjit::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t default_max_cache_bytes = 1 << 30;

Reporter::Listener to_standard_error(const char* prefix) {
  return [prefix](std::string_view message) {
    std::fputs(formatted("{}{}\n", prefix, message).c_str(), stderr);
  };
}

std::optional<bool> choice(std::optional<bool> option, const char* variable) {
  if (option) return option;
  const std::string text = environment(variable);
  return text.empty() ? std::nullopt : std::optional(parse_flag(variable, text));
}

bool flag(std::optional<bool> option, const char* variable) {
  return choice(option, variable).value_or(false);
}

std::uint64_t max_cache_bytes() {
  const char* const variable = "ROWJIT_MAX_CACHE_BYTES";
  const std::string text = environment(variable);
  return text.empty() ? default_max_cache_bytes : parse_bytes(variable, text);
}

fs::path anchored(const fs::path& path) {
  std::error_code no_working_folder;
  const fs::path absolute = fs::absolute(path, no_working_folder);
  return no_working_folder ? path : absolute;
}

fs::path path_from(const std::optional<fs::path>& option, const char* variable) {
  const fs::path path = option.value_or(environment(variable));
  return path.empty() ? path : anchored(path);
}

CacheSettings cache_settings(const RuntimeOptions& options) {
  CacheSettings cache{
      .max_bytes = options.max_cache_bytes ? *options.max_cache_bytes : max_cache_bytes(),
      .trusts_others = flag(options.trust_shared_cache, "ROWJIT_TRUST_SHARED_CACHE")};
  const auto listed = options.read_only_dirs ? *options.read_only_dirs
                                             : parse_paths(environment("ROWJIT_READ_ONLY_DIRS"));
  for (const fs::path& dir : listed) {
    if (dir.empty()) reject("read_only_dirs has an empty path");
    cache.read_only_dirs.push_back(anchored(dir));
  }
  if (options.cache_dir && options.cache_dir->empty()) reject("cache_dir is an empty path");
  if (const auto dir = options.cache_dir ? options.cache_dir : default_cache_dir()) {
    cache.writable_dir = anchored(*dir);
  }
  return cache;
}

}  // namespace

Settings Settings::of(const RuntimeOptions& options) {
  Settings settings;
  settings.on_warning =
      options.on_warning ? options.on_warning : to_standard_error("rowjit: warning: ");
  settings.on_log = options.on_log;
  if (options.use_disk_cache) settings.cache = cache_settings(options);
  settings.cache_only = flag(options.cache_only, "ROWJIT_CACHE_ONLY");
  settings.dependent_launch = options.dependent_launch;
  settings.batch_invariant = flag(options.batch_invariant, "ROWJIT_BATCH_INVARIANT");
  settings.width_ranges = choice(options.width_ranges, "ROWJIT_WIDTH_RANGES");
  settings.record_to = path_from(options.record_to, "ROWJIT_RECORD_TO");
  settings.line_info_dir = path_from(options.line_info_dir, "ROWJIT_LINE_INFO_DIR");
  if (!settings.on_log && flag({}, "ROWJIT_LOG")) settings.on_log = to_standard_error("rowjit: ");
  settings.lacks_cache_dir = options.use_disk_cache && !settings.cache.writable_dir;
  if (settings.cache_only && !options.use_disk_cache)
    reject("cache-only mode needs the disk cache");
  require_nameable_in_cubin(settings.line_info_dir);
  return settings;
}

}  // namespace rowjit::detail
