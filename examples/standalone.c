/* Runs a compiled model without TensorFlow: one row of float32 numbers in, and the first output printed.
 *
 *   cc standalone.c $(pkg-config --cflags --libs tfgraft_runtime) -o standalone
 *   ./standalone fast/ 0.5 1.5 2.5
 */
#include <stdio.h>
#include <stdlib.h>
#include <tfgraft_runtime.h>

static int fail(const char* message) {
  fprintf(stderr, "standalone: %s\n", message);
  return 1;
}

static int answer(const tfgraft_model* model, float* row, int count) {
  const tfgraft_signature* signature = tfgraft_find_signature(model, "serving_default");
  if (!signature) return fail("the model has no signature called serving_default");

  const tfgraft_tensor x = {.type = TFGRAFT_FLOAT32, .rank = 2, .sizes = {1, count}, .data = row};
  tfgraft_tensor y = {.data = NULL}; /* The library allocates it. */
  if (tfgraft_run(signature, &x, 1, &y, 1, 0) != TFGRAFT_OK) return fail(tfgraft_error());

  const float* numbers = y.data;
  for (size_t i = 0; y.type == TFGRAFT_FLOAT32 && i < y.bytes / sizeof(float); ++i) printf("%.9g\n", numbers[i]);
  tfgraft_free(y.data);
  return y.type == TFGRAFT_FLOAT32 ? 0 : fail("the output is not float32");
}

int main(int argc, char** argv) {
  if (argc < 3) return fail("usage: standalone MODEL NUMBER...");
  tfgraft_model* model = NULL;
  if (tfgraft_open(argv[1], NULL, &model) != TFGRAFT_OK) return fail(tfgraft_error());

  const int count = argc - 2;
  float* row = malloc(count * sizeof(float));
  for (int i = 0; row && i < count; ++i) row[i] = strtof(argv[i + 2], NULL);
  const int status = row ? answer(model, row, count) : fail("out of memory");
  free(row);
  tfgraft_close(model);
  return status;
}
