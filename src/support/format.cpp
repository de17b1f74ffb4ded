#define FMT_HEADER_ONLY
#include "support/format.hpp"

#include <fmt/format.h>

namespace rowjit::detail {

std::string format_arguments(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

}  // namespace rowjit::detail
