#include "jit/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <thread>
#include <utility>

namespace rowjit::detail {
namespace {

// If the file system cannot tell, waiting would not help.
bool was_removed(int descriptor, const std::filesystem::path& path) {
  struct stat opened {};
  struct stat named {};
  if (stat(path.c_str(), &named) != 0) return errno == ENOENT;
  // Over NFS, that is how the removal of an open file shows.
  if (fstat(descriptor, &opened) != 0) return errno == ESTALE;
  return opened.st_dev != named.st_dev || opened.st_ino != named.st_ino;
}

}  // namespace

FileLock::FileLock(std::filesystem::path path, std::chrono::milliseconds patience)
    : path_(std::move(path)) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  // Each holder removes the file, and a lock on a removed one keeps nobody out. So each try opens
  // the file anew.
  while (true) {
    descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (descriptor_ < 0) return;
    const int error = flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (error == 0 && !was_removed(descriptor_, path_)) return;
    close(std::exchange(descriptor_, -1));
    if (error != 0 && error != EWOULDBLOCK) {
      // Where there are no locks, no holder would ever remove the file.
      unlink(path_.c_str());
      return;
    }
    if (std::chrono::steady_clock::now() >= deadline) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

FileLock::~FileLock() {
  if (!is_held()) return;
  unlink(path_.c_str());
  // Closing would not be enough if a forked child shares the descriptor.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

}  // namespace rowjit::detail
