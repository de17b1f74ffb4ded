// Writes how the matrices of a plan with slabs go to shared memory and back.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/expressions.hpp"

namespace rowjit::detail {

class Panels {
 public:
  Panels(const Schedule& schedule, const KernelPlan& plan, Expressions& expressions, Lines& out)
      : schedule_(schedule), plan_(plan), expressions_(expressions), out_(out) {}

  // Declares the panels of these Input nodes and outputs, and fills the former.
  void write_fetch(const std::vector<NodeId>& inputs, const std::vector<Output>& outputs);
  void write_back(const std::vector<Output>& outputs);

  const std::string& of(std::size_t operand) const { return names_.at(operand); }

 private:
  const std::string& declare(std::size_t operand);

  const Schedule& schedule_;
  const KernelPlan& plan_;
  Expressions& expressions_;
  Lines& out_;
  std::map<std::size_t, std::string> names_;
};

}  // namespace rowjit::detail
