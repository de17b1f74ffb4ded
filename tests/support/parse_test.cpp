#include "support/parse.hpp"

#include "common/catch.hpp"

namespace rowjit::detail {
namespace {

TEST_CASE("a flag takes the usual words") {
  for (const char* yes : {"1", "true", "Yes", "ON"}) CHECK(parse_flag("FLAG", yes));
  for (const char* no : {"0", "False", "no", "off"}) CHECK_FALSE(parse_flag("FLAG", no));
  CHECK_THROWS_WITH(parse_flag("FLAG", "2"), "FLAG must be 1, true, 0 or false, not '2'");
}

TEST_CASE("a size takes units") {
  CHECK(parse_bytes("SIZE", "0") == 0);
  CHECK(parse_bytes("SIZE", "4096") == 4096);
  CHECK(parse_bytes("SIZE", "500M") == 500 << 20);
  CHECK(parse_bytes("SIZE", "1.5 GiB") == 3U << 29);
  CHECK(parse_bytes("SIZE", "2tb") == std::uint64_t{2} << 40);
  for (const char* wrong : {"G", "-1", "1,5G", "5 kernels", "nan", "inf", "1e999", "9000000T"}) {
    CHECK_THROWS_WITH(parse_bytes("SIZE", wrong), containing("SIZE must be a size"));
  }
}

TEST_CASE("a list of paths drops its empty parts") {
  CHECK(parse_paths(":/a b::c:") == std::vector<std::filesystem::path>{"/a b", "c"});
}

}  // namespace
}  // namespace rowjit::detail
