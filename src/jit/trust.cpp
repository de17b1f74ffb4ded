#include "jit/trust.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <vector>

#include "support/errors.hpp"
#include "support/files.hpp"

namespace rowjit::detail {
namespace {

// Many systems give each user a group of the same name, and a umask that lets this group write.
bool is_own_group(gid_t id) {
  std::vector<char> user_text(1 << 14);
  std::vector<char> group_text(1 << 14);
  passwd user{};
  group own{};
  passwd* found_user = nullptr;
  group* found_group = nullptr;
  getpwuid_r(geteuid(), &user, user_text.data(), user_text.size(), &found_user);
  getgrgid_r(id, &own, group_text.data(), group_text.size(), &found_group);
  if (found_user == nullptr || found_group == nullptr || user.pw_gid != id) return false;
  const std::string_view name = user.pw_name;
  for (char* const* member = own.gr_mem; *member != nullptr; ++member) {
    if (*member != name) return false;
  }
  return own.gr_name == name;
}

bool has_access_list(const std::filesystem::path& path) {
  return getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
}

}  // namespace

std::string other_writers(const std::filesystem::path& path, const struct stat& status) {
  if ((status.st_mode & S_IWOTH) != 0) return "everyone";
  if (status.st_uid != geteuid() && status.st_uid != 0) return formatted("user {}", status.st_uid);
  if ((status.st_mode & S_IWGRP) == 0) return "";
  // With such a list, the group's bits are the most that any user in it may do.
  if (has_access_list(path)) return "the users in its access list";
  return is_own_group(status.st_gid) ? "" : formatted("group {}", status.st_gid);
}

std::string obstacle_at(const std::filesystem::path& dir, bool trusts_others) {
  struct stat status {};
  // With the dot, this fails for a file too, and for a folder that may not be entered.
  if (stat((dir / ".").c_str(), &status) != 0) return std::generic_category().message(errno);
  const std::string others = trusts_others ? "" : other_writers(dir, status);
  if (others.empty()) return "";
  return formatted("{} could write to it; change that, or set ROWJIT_TRUST_SHARED_CACHE=1", others);
}

std::string read_trusted(const std::filesystem::path& path, std::uint64_t most_bytes,
                         bool trusts_others) {
  struct stat status {};
  std::string content = read_file(path, most_bytes, &status);
  if (const std::string others = trusts_others ? "" : other_writers(path, status);
      !others.empty()) {
    fail(ErrorKind::io, "{} could have written it", others);
  }
  return content;
}

mode_t folder_mode_in(const std::filesystem::path& cache_dir) {
  struct stat status {};
  if (stat(cache_dir.c_str(), &status) != 0) return own_folder_mode;
  return own_folder_mode | (status.st_mode & (S_IWGRP | S_IWOTH));
}

mode_t file_mode_in(const std::filesystem::path& cache_dir) {
  return folder_mode_in(cache_dir) & ~(S_IXUSR | S_IXGRP | S_IXOTH);
}

}  // namespace rowjit::detail
