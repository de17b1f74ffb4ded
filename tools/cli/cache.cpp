#include "rowjit/cache.hpp"

#include "cli/commands.hpp"
#include "cli/print.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::tools {

std::filesystem::path required_cache_dir() {
  const auto dir = default_cache_dir();
  if (!dir) detail::fail(ErrorKind::io, "there is no cache folder; set ROWJIT_CACHE_DIR or HOME");
  return *dir;
}

int manage_cache(const std::string& action) {
  index_of_name("cache action", action, {"list", "verify", "prune", "clear"});
  const std::filesystem::path dir = required_cache_dir();
  if (action == "prune" || action == "clear") {
    const Removed removed = action == "prune" ? prune_cache(dir) : clear_cache(dir);
    print("removed {} ({} bytes) from {}\n",
          detail::counted(static_cast<std::int64_t>(removed.files), "file"), removed.bytes,
          dir.string());
    return 0;
  }

  std::int64_t sound = 0;
  std::int64_t damaged = 0;
  std::int64_t unreadable = 0;
  std::uint64_t bytes = 0;
  for (const CacheEntry& entry : list_cache(dir)) {
    const std::string name = entry.file.filename();
    bytes += entry.bytes;
    ++(entry.problem.empty() ? sound : entry.is_damaged ? damaged : unreadable);
    if (!entry.problem.empty()) {
      print("{} is {}: {}\n", name, entry.is_damaged ? "damaged" : "unreadable", entry.problem);
    } else if (action == "list") {
      print("{:.12}  {:7} bytes  NVRTC {}  {}\n", name, entry.bytes, entry.compiler,
            entry.description);
    }
  }
  print("{} ({} bytes) in {}: {} sound, {} damaged, {} unreadable\n",
        detail::counted(sound + damaged + unreadable, "kernel"), bytes, dir.string(), sound,
        damaged, unreadable);
  if (damaged > 0) print(stderr, "`rowjit cache prune` removes damaged entries\n");
  return action == "verify" && damaged + unreadable > 0 ? 1 : 0;
}

}  // namespace rowjit::tools
