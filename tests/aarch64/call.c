/* usage: call MODEL    Answers requests to serving_default from stdin, until that ends.
 *
 * A tensor of numbers goes either way as its rank, its sizes and its count of bytes, each an int64, and then its bytes.
 * Tensors are in the order of the ports. An input of strings is the same, but each element is an offset into those
 * bytes and a size, and the texts follow the elements.
 */
#include <stdio.h>
#include <stdlib.h>
#include <tfgraft_runtime.h>

static void require(int holds, const char* complaint) {
  if (holds) return;
  fprintf(stderr, "%s\n", complaint ? complaint : tfgraft_error());
  exit(1);
}

static int64_t read_number(void) {
  int64_t number = 0;
  require(fread(&number, sizeof number, 1, stdin) == 1, "the request is cut short");
  return number;
}

static void write_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void point_at_texts(tfgraft_tensor* tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; ++axis) count *= tensor->sizes[axis];
  tfgraft_string* elements = tensor->data;
  for (size_t i = 0; i < count; ++i) elements[i].data = (const char*)tensor->data + (uintptr_t)elements[i].data;
  tensor->bytes = count * sizeof(tfgraft_string);
}

static tfgraft_tensor read_tensor(int32_t type) {
  tfgraft_tensor tensor = {.type = type, .rank = (int32_t)read_number()};
  for (int axis = 0; axis < tensor.rank; ++axis) tensor.sizes[axis] = read_number();
  tensor.bytes = read_number();
  tensor.data = malloc(tensor.bytes + 1);
  require(fread(tensor.data, 1, tensor.bytes, stdin) == tensor.bytes, "the request is cut short");
  if (type == TFGRAFT_STRING) point_at_texts(&tensor);
  return tensor;
}

static void write_tensor(const tfgraft_tensor* tensor) {
  write_number(tensor->rank);
  for (int axis = 0; axis < tensor->rank; ++axis) write_number(tensor->sizes[axis]);
  write_number((int64_t)tensor->bytes);
  fwrite(tensor->data, 1, tensor->bytes, stdout);
}

static void answer(const tfgraft_signature* signature) {
  tfgraft_tensor* inputs = calloc(signature->input_count + signature->output_count, sizeof(tfgraft_tensor));
  tfgraft_tensor* outputs = inputs + signature->input_count;
  for (size_t i = 0; i < signature->input_count; ++i) inputs[i] = read_tensor(signature->inputs[i].type);
  require(tfgraft_run(signature, inputs, signature->input_count, outputs, signature->output_count, 0) == TFGRAFT_OK,
          NULL);
  for (size_t i = 0; i < signature->input_count; ++i) free(inputs[i].data);
  for (size_t i = 0; i < signature->output_count; ++i) {
    write_tensor(&outputs[i]);
    tfgraft_free(outputs[i].data);
  }
  free(inputs);
}

int main(int argc, char** argv) {
  require(argc == 2, "usage: call MODEL");
  tfgraft_model* model = NULL;
  require(tfgraft_open(argv[1], NULL, &model) == TFGRAFT_OK, NULL);
  while (ungetc(getchar(), stdin) != EOF) answer(tfgraft_find_signature(model, "serving_default"));
  tfgraft_close(model);
  return 0;
}
