#include "bindings/c/named_fields.hpp"

#include <functional>
#include <map>
#include <ranges>

#include "bindings/c/status.hpp"
#include "support/parse.hpp"
#include "support/pins.hpp"

namespace rowjit::detail {
namespace {

using Text = std::string_view;
using Setter = std::function<void(Text name, Text value)>;

template <class Value>
using ByName = std::map<std::string, Value, std::less<>>;

template <class Value>
const Value& entry_named(Text what, const ByName<Value>& table, Text name) {
  if (const auto found = table.find(name); found != table.end()) return found->second;
  std::vector<std::string> known;
  for (const auto& entry : table) known.push_back(entry.first);
  reject("{}", unknown_name(what, name, known));
}

ByName<Text> settings_by_name(Text what, const rowjit_setting* settings, std::size_t count) {
  if (count > 0) not_null(settings, what);
  ByName<Text> values;
  for (std::size_t i = 0; i < count; ++i) {
    const auto [name, value] = settings[i];
    if (name == nullptr) reject("the name of setting {} is a null pointer", i);
    if (value == nullptr) reject("the value of {} is a null pointer", quote(name));
    if (!values.emplace(name, value).second) reject("{} is given twice", quote(name));
  }
  return values;
}

template <class Integer>
Integer parse_whole(Text name, Text text) {
  if (const auto number = number_in<Integer>(text)) return *number;
  reject("{} must be a whole number within {} bits, not {}", name, 8 * sizeof(Integer),
         quote(text));
}

Text verbatim(Text /*name*/, Text text) { return text; }

Setter into(auto& member, auto parse) {
  return [&member, parse](Text name, Text value) { member = parse(name, value); };
}

ByName<Setter> setters_of(RuntimeOptions& options) {
  const auto paths = [](Text /*name*/, Text text) { return parse_paths(text); };
  return {{"cache_dir", into(options.cache_dir, verbatim)},
          {"use_disk_cache", into(options.use_disk_cache, parse_flag)},
          {"dependent_launch", into(options.dependent_launch, parse_flag)},
          {"batch_invariant", into(options.batch_invariant, parse_flag)},
          {"read_only_dirs", into(options.read_only_dirs, paths)},
          {"cache_only", into(options.cache_only, parse_flag)},
          {"max_cache_bytes", into(options.max_cache_bytes, parse_bytes)},
          {"trust_shared_cache", into(options.trust_shared_cache, parse_flag)},
          {"record_to", into(options.record_to, verbatim)},
          {"width_ranges", into(options.width_ranges, parse_flag)},
          {"line_info_dir", into(options.line_info_dir, verbatim)}};
}

ByName<Setter> setters_of(Request& request) {
  const auto dtype = [](Text /*name*/, Text text) { return parse_dtype(text); };
  const auto names = [](Text /*name*/, Text text) {
    std::vector<std::string> all;
    for (const auto name : std::views::split(text, ',')) all.emplace_back(name.begin(), name.end());
    return all;
  };
  ByName<Setter> setters{{"op", into(request.op, verbatim)},
                         {"cols", into(request.cols, parse_whole<std::int64_t>)},
                         {"max_cols", into(request.max_cols, parse_whole<std::int64_t>)},
                         {"strided", into(request.strided, names)},
                         {"dtype", into(request.dtype, dtype)},
                         {"rows", into(request.rows, parse_whole<std::int64_t>)},
                         {"alignment", into(request.alignment, parse_alignment)},
                         {"arch", into(request.arch, verbatim)},
                         {"batch_invariant", into(request.batch_invariant, parse_flag)},
                         {"plan.storage", into(request.plan.storage, parse_storage)}};
  for (const auto& [name, member] : integer_pins) {
    setters[formatted("plan.{}", name)] = into(request.plan.*member, parse_whole<int>);
  }
  return setters;
}

}  // namespace

RuntimeOptions runtime_options_from(const rowjit_setting* settings, std::size_t count) {
  RuntimeOptions options;
  const ByName<Setter> setters = setters_of(options);
  for (const auto& [name, value] : settings_by_name("options", settings, count)) {
    entry_named("runtime option", setters, name)(name, value);
  }
  return options;
}

Request request_from(const rowjit_setting* settings, std::size_t count) {
  constexpr Text option_prefix = "options.";
  Request request;
  const ByName<Setter> setters = setters_of(request);
  const ByName<Text> given = settings_by_name("request", settings, count);
  for (const auto& [name, value] : given) {
    if (name.starts_with(option_prefix)) {
      request.options.emplace(name.substr(option_prefix.size()), value);
    } else {
      entry_named("request field", setters, name)(name, value);
    }
  }
  for (const Text required : {"op", "cols", "dtype"}) {
    if (!given.contains(required)) reject("a request needs {}", required);
  }
  return request;
}

double counter_named(const Counters& counters, std::string_view name) {
  const ByName<double> values{{"hits", counters.hits},
                              {"misses", counters.misses},
                              {"compiles", counters.compiles},
                              {"compile_seconds", counters.compile_seconds}};
  return entry_named("counter", values, name);
}

}  // namespace rowjit::detail
