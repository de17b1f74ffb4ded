#include "support/json_text.hpp"

#include <set>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

using Json = nlohmann::json;

constexpr int max_depth = 16;

}  // namespace

Json parse_json(const std::string& bytes) {
  const std::string text = as_utf8(bytes);
  if (text.find('\0') != std::string::npos) reject("it is not text");
  std::vector<std::set<std::string>> open_objects;
  const auto inspect = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > max_depth) reject("it is nested deeper than {} levels", max_depth);
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key && !open_objects.back().insert(value).second) {
      reject("the key {} is given twice", quote(value.get<std::string>()));
    }
    return true;
  };
  try {
    return Json::parse(text, inspect, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    reject("{}", message.substr(message.find("] ") + 2, 300));
  }
}

}  // namespace rowjit::detail
