#include "support/digest.hpp"

// OpenSSL 3's own way to a digest reads its configuration, which can load modules, from a folder
// that is fixed when it is built. These older calls read nothing, so a wheel can hold them.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include <array>

#include "support/format.hpp"

namespace rowjit::detail {

std::string digest(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  SHA256_CTX state;
  SHA256_Init(&state);
  SHA256_Update(&state, bytes.data(), bytes.size());
  SHA256_Final(hash.data(), &state);
  std::string text;
  for (const unsigned char byte : hash) text += formatted("{:02x}", byte);
  return text;
}

std::string digest_of_parts(std::span<const std::string_view> parts) {
  std::string digests;
  for (const std::string_view part : parts) digests += digest(part);
  return digest(digests);
}

}  // namespace rowjit::detail
