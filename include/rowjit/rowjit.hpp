// The whole public interface of rowjit. docs/api.md is its reference.
#pragma once

#include "rowjit/cache.hpp"
#include "rowjit/calls.hpp"
#include "rowjit/catalog.hpp"
#include "rowjit/error.hpp"
#include "rowjit/formula.hpp"
#include "rowjit/formula_builder.hpp"
#include "rowjit/plan.hpp"
#include "rowjit/reference.hpp"
#include "rowjit/request.hpp"
#include "rowjit/runtime.hpp"
#include "rowjit/serving.hpp"
#include "rowjit/tuning.hpp"
#include "rowjit/view.hpp"
