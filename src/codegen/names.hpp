// The identifiers of generated source.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "schedule/schedule.hpp"

namespace rowjit::detail {

// As the device library calls it.
std::string_view element_type(DType dtype);

// The struct that has the plan of a domain, and the row as that sees it.
std::string plan_name(const Schedule& schedule, const Domain& domain);
std::string row_name(const Schedule& schedule, const Domain& domain);

// Hands out identifiers that differ from each other and from those that generated code uses.
class Names {
 public:
  explicit Names(const Program& program);

  std::string claim(std::string wanted);

  const std::string& parameter(std::size_t operand) const { return parameters_[operand]; }

  // Its own name if it has one, and otherwise one that tells how it is made.
  const std::string& variable(NodeId id);
  bool has_variable(NodeId id) const { return !variables_[id].empty(); }

 private:
  const char* mark() const { return program_.is_formula ? "_" : ""; }

  const Program& program_;
  std::set<std::string> taken_;
  std::vector<std::string> parameters_;
  std::vector<std::string> variables_;
};

}  // namespace rowjit::detail
