#pragma once

#include <stdexcept>
#include <string>

namespace rowjit {

#pragma GCC visibility push(default)

enum class ErrorKind {
  invalid_argument,  // a wrong name, shape, dtype, layout or plan
  unavailable,       // no NVRTC, driver or suitable GPU, or a miss in cache-only mode
  compilation,       // NVRTC refused the source
  driver,            // a call to the CUDA driver failed
  io,                // a file could not be read or written
};

// What rowjit throws. The message names the cause.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

#pragma GCC visibility pop

}  // namespace rowjit
