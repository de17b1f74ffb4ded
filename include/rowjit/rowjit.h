// The C interface of rowjit, for C99 and for bindings. docs/c-api.md is its reference.
//
// Every function may be called from any thread, and keeps no pointer that it is given, but for
// callbacks and their user data. The structs and the numbers here never change; later releases add
// names, constants and functions.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

// NOLINTBEGIN(modernize-use-using): C has only typedef.

typedef int32_t rowjit_status;

enum {
  ROWJIT_OK = 0,
  ROWJIT_ERROR_INVALID_ARGUMENT = 1,  // a wrong name, shape, dtype, layout or plan
  ROWJIT_ERROR_UNAVAILABLE = 2,    // no NVRTC, driver or suitable GPU, or a miss in cache-only mode
  ROWJIT_ERROR_COMPILATION = 3,    // NVRTC refused the source
  ROWJIT_ERROR_DRIVER = 4,         // a call to the CUDA driver failed
  ROWJIT_ERROR_IO = 5,             // a file could not be read or written
  ROWJIT_ERROR_OUT_OF_MEMORY = 6,  // on the host
  ROWJIT_ERROR_INTERNAL = 7        // anything else
};

// Kinds and dtypes start at 1, so that a member that is left at 0 is refused.
enum { ROWJIT_TENSOR = 1, ROWJIT_REAL = 2, ROWJIT_INTEGER = 3, ROWJIT_SCRATCH = 4 };

enum {
  ROWJIT_F32 = 1,
  ROWJIT_F16 = 2,
  ROWJIT_BF16 = 3,
  ROWJIT_I32 = 4,
  ROWJIT_I64 = 5,
  ROWJIT_E4M3 = 6,
  ROWJIT_E5M2 = 7,
  ROWJIT_I8 = 8,
  ROWJIT_BOOL = 9,
  ROWJIT_U8 = 10
};

// The value of one operand. Only the members of its kind are read.
typedef struct rowjit_argument {
  const char* name;  // "scratch" for ROWJIT_SCRATCH
  int32_t kind;
  int32_t dtype;           // of a tensor
  void* data;              // of a tensor or scratch; an input is only read
  size_t rank;             // of a tensor; at most 8
  const int64_t* shape;    // of a tensor
  const int64_t* strides;  // of a tensor, in elements; null if it is contiguous
  double real;
  int64_t integer;
  size_t bytes;  // of scratch
} rowjit_argument;

// An option of a runtime, or a field of a request.
typedef struct rowjit_setting {
  const char* name;
  const char* value;
} rowjit_setting;

// Keeps kernels in memory and on disk. Where one is taken, null stands for the default one.
typedef struct rowjit_runtime rowjit_runtime;

// A compiled kernel. It may outlive its runtime.
typedef struct rowjit_kernel rowjit_kernel;

// It may be called by several threads at once, and must not call rowjit. The message lasts until it
// returns.
typedef void (*rowjit_callback)(const char* message, void* user_data);

// NOLINTEND(modernize-use-using)

// Such as "0.3.0".
const char* rowjit_version(void);

// The message of this thread's latest failure, or "". It lasts until the thread's next failure.
const char* rowjit_last_error(void);

rowjit_status rowjit_runtime_create(const rowjit_setting* options, size_t count,
                                    rowjit_runtime** runtime);

// `on_warning` hears of trouble that rowjit works around, and `on_log` of each kernel that is read,
// compiled or loaded. One that is null keeps its default. They and `user_data` must stay valid
// until the runtime and all its kernels are destroyed.
rowjit_status rowjit_runtime_create_with_callbacks(const rowjit_setting* options, size_t count,
                                                   rowjit_callback on_warning,
                                                   rowjit_callback on_log, void* user_data,
                                                   rowjit_runtime** runtime);

// Does nothing for null.
void rowjit_runtime_destroy(rowjit_runtime* runtime);

// `name` is "hits", "misses", "compiles" or "compile_seconds".
rowjit_status rowjit_runtime_counter(const rowjit_runtime* runtime, const char* name,
                                     double* value);

// Reads or compiles the kernels of the manifest at this path, and loads them into this thread's
// context, so that their first calls wait for nothing.
rowjit_status rowjit_warm_up(const rowjit_runtime* runtime, const char* manifest);

// Finds the kernel that suits the arguments and queues it on `stream`, a cudaStream_t or CUstream.
rowjit_status rowjit_run(const rowjit_runtime* runtime, const char* op,
                         const rowjit_argument* arguments, size_t count, void* stream);

// How much scratch a call with these arguments needs. Their memory is not touched.
rowjit_status rowjit_scratch_bytes(const char* op, const rowjit_argument* arguments, size_t count,
                                   size_t* bytes);

// Computes the outputs on the CPU in float64. Here, tensors are in host memory.
rowjit_status rowjit_interpret(const char* op, const rowjit_argument* arguments, size_t count);

// From memory, else from disk, else from NVRTC. Needs no GPU.
rowjit_status rowjit_kernel_create(const rowjit_runtime* runtime, const rowjit_setting* request,
                                   size_t count, rowjit_kernel** kernel);

// Does nothing for null.
void rowjit_kernel_destroy(rowjit_kernel* kernel);

// The CUDA source, which lasts as long as the kernel.
rowjit_status rowjit_kernel_source(const rowjit_kernel* kernel, const char** source);

// The arguments must match the request, but for their row count.
rowjit_status rowjit_kernel_launch(const rowjit_kernel* kernel, const rowjit_argument* arguments,
                                   size_t count, void* stream);

// Gives the names by which a formula and its backward run. They last until the process ends.
// `name` may be null. So may `backward_op`, and it must be for a formula that has no backward.
rowjit_status rowjit_formula_register(const char* text, const char* name, const char** op,
                                      const char** backward_op);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
