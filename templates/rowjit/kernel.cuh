// What every generated kernel needs.
#pragma once

#include "rowjit/exchange.cuh"
#include "rowjit/reductions.cuh"
#include "rowjit/row.cuh"
