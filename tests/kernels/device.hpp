// What the kernel tests run on. The emulated and the GPU test program each define these.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "runtime/spec.hpp"

namespace rowjit::testing::device {

// Aligned to 256 bytes. Touching a byte that is not `allowed` is a fault, where that can be seen.
std::shared_ptr<std::byte> upload(std::span<const std::byte> bytes,
                                  const std::vector<bool>& allowed);

void download(std::span<std::byte> bytes, const std::byte* memory);

bool is_emulated();

// Gives the plan that ran.
detail::KernelPlan launch(const detail::Spec& spec, const detail::Binding& binding);

}  // namespace rowjit::testing::device
