#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowjit::detail {

// The variable's value, or an empty string.
std::string environment(const char* name);

// Throws if the file cannot be read or has more than `most_bytes` bytes. Pipes work too.
// `status` gets that of the very file that was read, whatever has its name by then.
std::string read_file(const std::filesystem::path& path, std::uint64_t most_bytes,
                      struct stat* status = nullptr);

// False if nothing has that name, or something other than a file. Throws if that cannot be told.
bool is_file(const std::filesystem::path& path);

// Nothing, if it does not exist. Throws if it cannot be listed.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& dir);

// Makes those that are missing, with `mode` less the umask. Throws if it cannot.
void make_folders(const std::filesystem::path& path, mode_t mode);

// A file that is written under another name, and takes its own only when it is whole.
class PendingFile {
 public:
  // Whether this is what one adds to the name of its destination.
  static bool is_ending(std::string_view ending);

  // Without a mode, it takes that of the file that it replaces.
  PendingFile(std::filesystem::path destination, std::string_view content,
              std::optional<mode_t> mode = {});
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void commit();

 private:
  std::filesystem::path destination_;
  std::filesystem::path temporary_;
  bool keeps_mode_;
};

// The file that `path` names. Renaming onto a link would replace the link and not that file.
std::filesystem::path behind_links(const std::filesystem::path& path);

// Writes `content` whole or not at all. A device or pipe, such as /dev/stdout, is written directly.
void write_file(const std::filesystem::path& path, std::string_view content);

}  // namespace rowjit::detail
