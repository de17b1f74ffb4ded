// NVRTC, opened at run time. It needs no driver and no GPU.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rowjit/runtime.hpp"

namespace rowjit::detail {

struct Header {
  const char* name;
  const char* text;
};

// All that decides the result of a compilation, but for the compiler.
struct CompileJob {
  std::string source;
  std::span<const Header> headers;
  std::vector<std::string> options;
  std::string entry{};  // the kernel in the source whose resources are reported
};

struct Binary {
  std::string cubin;
  Resources resources;
};

// Separate threads may compile at once.
class Nvrtc {
 public:
  // Opens the library on first use, and throws if it cannot.
  static const Nvrtc& instance();

  const CompilerInfo& info() const { return info_; }
  int version() const;  // 12080 for 12.8

  Binary compile(const CompileJob& job) const;
  std::string compile_to_ptx(const CompileJob& job) const;

 private:
  struct Functions;
  class Compilation;

  Nvrtc();
  std::string exact_version() const;

  std::shared_ptr<const Functions> functions_;
  CompilerInfo info_;
};

}  // namespace rowjit::detail
