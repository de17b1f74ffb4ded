// Compiles only if rowjit's warnings, definitions and private headers stay out of its users'
// builds.
#include <rowjit/rowjit.h>

#if defined(ROWJIT_NVRTC_DIR) || __has_include("support/errors.hpp")
#error private settings have leaked
#endif

int main(void) {
  int unused;
  return rowjit_version() == NULL;
}
