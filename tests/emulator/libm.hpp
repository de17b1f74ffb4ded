// The float functions that C and CUDA share. <cmath> would slow the build of every emulated kernel.
#pragma once

// NOLINTBEGIN(readability-redundant-declaration): a test may have <cmath> too.
extern "C" {
using Unary = float(float) noexcept;
using Binary = float(float, float) noexcept;

Unary fabsf, ceilf, floorf, truncf, rintf, roundf, sqrtf, cbrtf;
Unary expf, exp2f, expm1f, logf, log2f, log10f, log1pf, erff, erfcf, lgammaf, tgammaf;
Unary sinf, cosf, tanf, asinf, acosf, atanf, sinhf, coshf, tanhf, asinhf, acoshf, atanhf;
Binary fmaxf, powf, hypotf, atan2f, fmodf, remainderf, copysignf, nextafterf;
float fmaf(float, float, float) noexcept;
}
// NOLINTEND(readability-redundant-declaration)
