#include "deploy/manifest.hpp"

#include <nlohmann/json.hpp>

#include "deploy/manifest_forms.hpp"
#include "plan/target.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/json_text.hpp"
#include "support/pins.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

using Json = nlohmann::json;

constexpr std::size_t max_kernels = 100'000;

void require_known_keys(const Json& object, const std::vector<std::string>& known) {
  for (const auto& item : object.items()) index_of_name("key", item.key(), known);
}

std::string text_of(const Json& value, std::string_view key) {
  if (value.is_structured() || value.is_null() || value.dump() == R"("")") {
    reject("{} must be one value, not {}", key, quote(value.dump()));
  }
  // Some writers give every number a fraction.
  if (value.is_number_float()) return formatted("{}", value.get<double>());
  return value.is_string() ? value.get<std::string>() : value.dump();
}

// One value may stand for a list of one.
Json list_at(const Json& object, const std::string& key) {
  if (!object.contains(key)) reject("the key '{}' is missing", key);
  return object[key].is_array() ? object[key] : Json::array({object[key]});
}

std::vector<std::string> texts_at(const Json& entry, const std::string& key) {
  std::vector<std::string> texts;
  for (const Json& value : list_at(entry, key)) texts.push_back(text_of(value, key));
  if (texts.empty()) reject("{} is an empty list", key);
  return texts;
}

// A formula's file is found from the manifest's folder, so that the two can move together.
std::vector<std::string> operations_of(const Json& entry, const std::filesystem::path& folder) {
  if (entry.contains("formula")) {
    if (entry.contains("op")) reject("a kernel has 'op' or 'formula', not both");
    require_json_type(entry["formula"], "formula", "string");
    return {entry.contains("name") ? text_of(entry["name"], "name") : "formula"};
  }
  if (entry.contains("name")) reject("only a 'formula' takes a 'name'");
  if (!entry.contains("op")) reject("the key 'op' is missing, and no 'formula' stands for it");
  std::vector<std::string> ops = texts_at(entry, "op");
  for (std::string& op : ops) {
    if (is_formula_file(op)) op = (folder / op).string();
  }
  return ops;
}

std::vector<bool> flags_at(const Json& entry, const std::string& key) {
  if (!entry.contains(key)) return {false};
  std::vector<bool> flags;
  for (const std::string& text : texts_at(entry, key)) {
    const std::string word = lowercase(text);
    if (word != "true" && word != "false") {
      reject("{} must be true, false or a list of both, not {}", key, quote(text));
    }
    flags.push_back(word == "true");
  }
  return flags;
}

void require_room(std::size_t kernels) {
  if (kernels > max_kernels)
    reject("it brings the manifest past the limit of {} kernels", max_kernels);
}

// Gives each of the kernels so far each of the values, with `give(kernel, value)`.
template <class Values, class Give>
void multiply_with(std::vector<KernelOptions>& kernels, const Values& values, Give give) {
  require_room(kernels.size() * values.size() * kernels.front().count());
  std::vector<KernelOptions> products;
  for (const KernelOptions& kernel : kernels) {
    for (const auto& value : values) give(products.emplace_back(kernel), value);
  }
  kernels = std::move(products);
}

template <class Member>
void multiply(std::vector<KernelOptions>& kernels, const std::vector<Member>& values,
              Member KernelOptions::*member) {
  multiply_with(kernels, values,
                [&](KernelOptions& kernel, const Member& value) { kernel.*member = value; });
}

// The same for each member of an object, as NAME=VALUE.
void multiply_by_object(std::vector<KernelOptions>& kernels, const Json& entry,
                        const std::string& key,
                        std::vector<std::string> KernelOptions::*assignments) {
  if (!entry.contains(key)) return;
  require_json_type(entry[key], key, "object");
  for (const auto& item : entry[key].items()) {
    multiply_with(kernels, texts_at(entry[key], item.key()),
                  [&](KernelOptions& kernel, const std::string& value) {
                    (kernel.*assignments).push_back(formatted("{}={}", item.key(), value));
                  });
  }
}

std::vector<KernelOptions> combinations_in(const Json& entry, const std::filesystem::path& folder) {
  require_json_type(entry, "a kernel", "object");
  require_known_keys(
      entry, {"op", "formula", "name", "backward", "cols", "dtype", "options", "rows", "cluster",
              "plan", "alignment", "arch", "batch_invariant", "strided"});
  const std::vector<std::string> ops = operations_of(entry, folder);
  std::vector<KernelOptions> variants{
      {.cols = texts_at(entry, "cols"),
       .dtypes = texts_at(entry, "dtype"),
       .formula = entry.contains("formula") ? text_of(entry["formula"], "formula") : ""}};
  if (entry.contains("strided")) variants.front().strided = texts_at(entry, "strided");
  multiply(variants, ops, &KernelOptions::op);
  multiply(variants, flags_at(entry, "backward"), &KernelOptions::backward);
  multiply(variants, flags_at(entry, "batch_invariant"), &KernelOptions::batch_invariant);
  multiply_by_object(variants, entry, "options", &KernelOptions::settings);
  multiply_by_object(variants, entry, "plan", &KernelOptions::pins);
  for (const auto& [key, member] : {std::pair{"rows", &KernelOptions::rows},
                                    {"cluster", &KernelOptions::cluster},
                                    {"alignment", &KernelOptions::alignment},
                                    {"arch", &KernelOptions::arch}}) {
    if (entry.contains(key)) multiply(variants, texts_at(entry, key), member);
  }
  return variants;
}

KernelOptions overridden(KernelOptions kernel, const ManifestOverrides& overrides) {
  if (!overrides.alignment.empty()) kernel.alignment = overrides.alignment;
  if (!overrides.arch.empty()) kernel.arch = overrides.arch;
  kernel.batch_invariant |= overrides.batch_invariant;
  return kernel;
}

}  // namespace

std::vector<KernelChoice> read_manifest(const std::filesystem::path& file,
                                        const ManifestOverrides& overrides) {
  // So that no entry is blamed for these.
  if (!overrides.alignment.empty()) parse_alignment("alignment", overrides.alignment);
  if (!overrides.arch.empty()) find_target(overrides.arch);

  const std::string text = read_file(file, max_manifest_bytes);
  std::vector<KernelChoice> kernels;
  std::string place = file;
  try {
    const Json manifest = parse_json(text);
    const Json entries = manifest_entries(manifest);
    const bool has_key = manifest.contains("kernels");
    if (has_key) require_known_keys(manifest, {"kernels", "version"});
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (has_key || manifest.is_array())
        place = formatted("{}: {}[{}]", file.string(), has_key ? "kernels" : "", i);
      const std::vector<KernelOptions> combinations =
          combinations_in(entries[i], file.parent_path());
      require_room(kernels.size() + combinations.size() * combinations.front().count());
      for (const KernelOptions& combination : combinations) {
        for (KernelChoice& kernel : overridden(combination, overrides).all()) {
          kernel.origin = place;
          kernels.push_back(std::move(kernel));
        }
      }
    }
  } catch (const Error& error) {
    reject("{}: {}", place, error.what());
  }
  return kernels;
}

}  // namespace rowjit::detail
