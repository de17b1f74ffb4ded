#include "jit/line_info.hpp"

#include <cctype>

#include "jit/hash.hpp"
#include "support/files.hpp"
#include "support/format.hpp"

namespace rowjit::detail {
namespace {

// Gives the text behind a directive that names its file.
std::string saved(const std::filesystem::path& file, std::string_view text) {
  make_folders(file.parent_path(), 0777);
  write_file(file, text);
  std::string literal;
  for (const unsigned char letter : file.native()) {
    const bool is_plain = letter < 128 && (std::isalnum(letter) != 0 || letter == '/');
    literal += is_plain ? std::string(1, static_cast<char>(letter)) : formatted("\\{:03o}", letter);
  }
  return formatted("#line 1 \"{}\"\n{}", literal, text);
}

}  // namespace

JobWithLines::JobWithLines(const CompileJob& plain, const std::filesystem::path& dir)
    : job_(plain) {
  texts_.reserve(plain.headers.size());
  for (const auto [name, text] : plain.headers) {
    headers_.push_back({name, texts_.emplace_back(saved(dir / name, text)).c_str()});
  }
  job_.headers = headers_;
  job_.source =
      saved(dir / formatted("{}-{:.12}.cu", plain.entry, digest(plain.source)), plain.source);
  job_.options.emplace_back("--generate-line-info");
}

}  // namespace rowjit::detail
