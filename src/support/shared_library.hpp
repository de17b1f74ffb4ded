#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <string>

#include "support/errors.hpp"

namespace rowjit::detail {

// A library opened at run time. It is never closed: CUDA's libraries do not survive that.
class SharedLibrary {
 public:
  // A name without a slash is looked up on the loader's path.
  explicit SharedLibrary(const std::string& name)
      : name_(name), handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail(ErrorKind::unavailable, "{}", dlerror());
  }

  static bool is_open(const char* name) { return dlopen(name, RTLD_NOW | RTLD_NOLOAD) != nullptr; }

  template <class Pointer>
  Pointer symbol(const char* symbol_name) const {
    void* address = dlsym(handle_, symbol_name);
    if (address == nullptr) fail(ErrorKind::unavailable, "{} lacks {}", name_, symbol_name);
    return reinterpret_cast<Pointer>(address);
  }

  // The file in which the loader found `symbol_name`.
  std::filesystem::path file_of(const char* symbol_name) const {
    Dl_info info{};
    return dladdr(symbol<void*>(symbol_name), &info) != 0 ? info.dli_fname : name_;
  }

 private:
  std::string name_;
  void* handle_;
};

}  // namespace rowjit::detail
