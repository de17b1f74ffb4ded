// Computes a softmax on the CPU, and compiles the kernel for it. This needs no GPU.
#include <rowjit/rowjit.h>
#include <stdio.h>
#include <stdlib.h>

static void check(rowjit_status status) {
  if (status == ROWJIT_OK) return;
  fprintf(stderr, "%s\n", rowjit_last_error());
  exit(1);
}

int main(void) {
  float x[2][4] = {{1, 1, 1, 1}, {0, 2, 4, 6}};
  float y[2][4];
  const int64_t shape[] = {2, 4};
  const rowjit_argument arguments[] = {
      {"x", ROWJIT_TENSOR, ROWJIT_F32, x, .rank = 2, .shape = shape},
      {"y", ROWJIT_TENSOR, ROWJIT_F32, y, .rank = 2, .shape = shape},
      {"scale", ROWJIT_REAL, .real = 0.5},
  };
  // With x and y in GPU memory, this would be rowjit_run(NULL, "softmax", arguments, 3, stream).
  check(rowjit_interpret("softmax", arguments, 3));
  printf("%.3f %.3f %.3f %.3f\n", y[1][0], y[1][1], y[1][2], y[1][3]);

  const rowjit_setting request[] = {{"op", "softmax"}, {"cols", "4"}, {"dtype", "f32"}};
  rowjit_kernel* kernel;
  const char* source;
  check(rowjit_kernel_create(NULL, request, 3, &kernel));
  check(rowjit_kernel_source(kernel, &source));
  puts(source);
  rowjit_kernel_destroy(kernel);
  return 0;
}
