/* Holds the C library to its header, on a model from "x", float32[?,64], to one output, float32[?,4]. */
#include <assert.h>
#include <string.h>
#include <tfgraft_runtime.h>

static float rows[2][64];
static const tfgraft_tensor x = {.type = TFGRAFT_FLOAT32, .rank = 2, .sizes = {2, 64}, .data = rows};

static void check_description(const tfgraft_model* model, const tfgraft_signature* signature) {
  assert(!signature->method && signature->input_count == 1 && signature->output_count == 1);
  const tfgraft_port input = signature->inputs[0];
  assert(strcmp(input.key, "x") == 0 && input.type == TFGRAFT_FLOAT32);
  assert(input.rank == 2 && input.sizes[0] == -1 && input.sizes[1] == 64);
  assert(!tfgraft_find_signature(model, "other") && !tfgraft_signature_at(model, tfgraft_signature_count(model)));
}

static void check_buffers(const tfgraft_signature* signature) {
  tfgraft_tensor allocated = {.data = NULL};
  assert(tfgraft_run(signature, &x, 1, &allocated, 1, 0) == TFGRAFT_OK);
  assert(allocated.type == TFGRAFT_FLOAT32 && allocated.rank == 2 && allocated.sizes[0] == 2 && allocated.bytes == 32);
  assert(tfgraft_packed_bytes() >= 64 * 32 * 4);

  float buffer[9] = {[7] = -7, [8] = -8};
  tfgraft_tensor own = {.data = buffer, .bytes = 28};
  assert(tfgraft_run(signature, &x, 1, &own, 1, 0) == TFGRAFT_OUT_OF_RANGE);
  assert(own.data == buffer && own.bytes == 32 && buffer[7] == -7 && strstr(tfgraft_error(), "takes 32 bytes"));
  assert(tfgraft_run(signature, &x, 1, &own, 1, 0) == TFGRAFT_OK);
  assert(own.data == buffer && memcmp(buffer, allocated.data, 32) == 0 && buffer[8] == -8);
  tfgraft_free(allocated.data);
}

static void check_refused(const tfgraft_signature* signature, tfgraft_tensor input, const char* complaint) {
  tfgraft_tensor y = {.data = NULL};
  assert(tfgraft_run(signature, &input, 1, &y, 1, 0) == TFGRAFT_INVALID_ARGUMENT);
  assert(!y.data && strstr(tfgraft_error(), complaint));
}

static void check_refusals(const tfgraft_signature* signature) {
  check_refused(signature, (tfgraft_tensor){TFGRAFT_INT32, 2, {2, 64}, rows}, "must be float32");
  check_refused(signature, (tfgraft_tensor){TFGRAFT_FLOAT32, 17, {2, 64}, rows}, "rank");
  check_refused(signature, (tfgraft_tensor){TFGRAFT_FLOAT32, 2, {2, 63}, rows}, "must be [?,64]");
  check_refused(signature, (tfgraft_tensor){TFGRAFT_FLOAT32, 2, {-2, 64}, rows}, "negative");
  check_refused(signature, (tfgraft_tensor){TFGRAFT_FLOAT32, 2, {2, 64}, NULL}, "has no data");
  check_refused(signature, (tfgraft_tensor){TFGRAFT_FLOAT32, 2, {1, 64}, (char*)rows + 1}, "not aligned");
  check_refused(NULL, x, "NULL");
  assert(tfgraft_run(signature, &x, 1, NULL, 0, 0) == TFGRAFT_INVALID_ARGUMENT);
}

int main(int argc, char** argv) {
  assert(argc == 2 && tfgraft_runtime_version() == TFGRAFT_RUNTIME_VERSION);
  rows[1][5] = 1;
  tfgraft_model* model = NULL;
  tfgraft_options options = {.size = sizeof options + 8, .threads = 1};
  assert(tfgraft_open(argv[1], &options, &model) == TFGRAFT_INVALID_ARGUMENT && !model);
  options.size = sizeof options;
  assert(tfgraft_open(argv[1], &options, &model) == TFGRAFT_OK);
  const tfgraft_signature* signature = tfgraft_find_signature(model, "serving_default");
  check_description(model, signature);
  check_buffers(signature);
  check_refusals(signature);
  tfgraft_close(model);
  tfgraft_close(NULL);
  assert(tfgraft_packed_bytes() == 0);
  return 0;
}
