#include "cli/manifest.hpp"

#include <nlohmann/json.hpp>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/json_text.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

using detail::reject;
using Json = nlohmann::json;

constexpr std::size_t max_kernels = 100'000;

void require_object(const Json& value, std::string_view what) {
  if (!value.is_object()) reject("{} must be an object, not a JSON {}", what, value.type_name());
}

void require_known_keys(const Json& object, const std::vector<std::string>& known) {
  for (const auto& item : object.items()) index_of_name("key", item.key(), known);
}

std::string text_of(const Json& value, std::string_view key) {
  if (value.is_structured() || value.is_null() || value.dump() == R"("")") {
    reject("{} must be one value, not {}", key, detail::quote(value.dump()));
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

std::vector<std::string> assignments_at(const Json& entry, const std::string& key) {
  if (!entry.contains(key)) return {};
  require_object(entry[key], key);
  std::vector<std::string> assignments;
  for (const auto& item : entry[key].items()) {
    assignments.push_back(formatted("{}={}", item.key(), text_of(item.value(), item.key())));
  }
  return assignments;
}

// A formula's file is found from the manifest's folder, so that the two can move together.
std::vector<std::string> operations_of(const Json& entry, const std::filesystem::path& folder) {
  if (entry.contains("formula")) {
    if (entry.contains("op")) reject("a kernel has 'op' or 'formula', not both");
    if (!entry["formula"].is_string()) {
      reject("formula must be a string, not a JSON {}", entry["formula"].type_name());
    }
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
    const std::string word = detail::lowercase(text);
    if (word != "true" && word != "false") {
      reject("{} must be true, false or a list of both, not {}", key, detail::quote(text));
    }
    flags.push_back(word == "true");
  }
  return flags;
}

void require_room(std::size_t kernels) {
  if (kernels > max_kernels)
    reject("it brings the manifest past the limit of {} kernels", max_kernels);
}

// Gives each of the kernels so far each of the values.
template <class Values, class Member>
void multiply(std::vector<KernelOptions>& kernels, const Values& values,
              Member KernelOptions::*member) {
  require_room(kernels.size() * values.size() * kernels.front().count());
  std::vector<KernelOptions> products;
  for (KernelOptions& kernel : kernels) {
    for (const Member& value : values) {
      kernel.*member = value;
      products.push_back(kernel);
    }
  }
  kernels = std::move(products);
}

void add_entry(const Json& entry, const std::filesystem::path& folder,
               std::vector<KernelChoice>& kernels) {
  require_object(entry, "a kernel");
  require_known_keys(entry, {"op", "formula", "name", "backward", "cols", "dtype", "options",
                             "rows", "cluster", "plan", "alignment", "arch", "batch_invariant"});
  const auto text_at = [&](const char* key) {
    return entry.contains(key) ? text_of(entry[key], key) : "";
  };
  const std::vector<std::string> ops = operations_of(entry, folder);
  std::vector<KernelOptions> variants{{.cols = texts_at(entry, "cols"),
                                       .dtypes = texts_at(entry, "dtype"),
                                       .settings = assignments_at(entry, "options"),
                                       .pins = assignments_at(entry, "plan"),
                                       .rows = text_at("rows"),
                                       .cluster = text_at("cluster"),
                                       .alignment = text_at("alignment"),
                                       .formula = text_at("formula")}};
  multiply(variants, ops, &KernelOptions::op);
  multiply(variants, flags_at(entry, "backward"), &KernelOptions::backward);
  multiply(variants, flags_at(entry, "batch_invariant"), &KernelOptions::batch_invariant);
  if (entry.contains("arch")) multiply(variants, texts_at(entry, "arch"), &KernelOptions::arch);
  require_room(kernels.size() + variants.size() * variants.front().count());
  for (const KernelOptions& variant : variants) {
    std::ranges::move(variant.all(), std::back_inserter(kernels));
  }
}

std::vector<KernelChoice> read_manifest(const std::filesystem::path& file) {
  const std::string text = detail::read_file(file, detail::max_manifest_bytes);
  std::vector<KernelChoice> kernels;
  std::string place;
  try {
    const Json manifest = detail::parse_json(text);
    require_object(manifest, "a manifest");
    if (manifest.contains("version") && manifest["version"] != 1) {
      reject("it has version {}; this rowjit reads version 1",
             text_of(manifest["version"], "version"));
    }
    require_known_keys(manifest, {"kernels", "version"});
    const Json entries = list_at(manifest, "kernels");
    for (std::size_t i = 0; i < entries.size(); ++i) {
      place = formatted("kernels[{}]: ", i);
      add_entry(entries[i], file.parent_path(), kernels);
    }
  } catch (const Error& error) {
    reject("{}: {}{}", file.string(), place, error.what());
  }
  return kernels;
}

}  // namespace

std::vector<KernelChoice> listed_kernels(const KernelOptions& kernel) {
  // No built-in operation has a dot or a slash in its name.
  const bool is_file = kernel.op.find_first_of("./") != std::string::npos;
  if (!is_file || is_formula_file(kernel.op)) return kernel.all();
  if (kernel != KernelOptions{.op = kernel.op}) {
    reject("a manifest describes its kernels in full, so no option may describe them");
  }
  return read_manifest(kernel.op);
}

}  // namespace rowjit::tools
