// serve MODEL INPUT OUTPUT WIDTH [PLUGIN]
//
// Runs a SavedModel on one row of WIDTH ones, through TensorFlow's C API alone, and prints the answer. INPUT and OUTPUT
// name nodes. Without PLUGIN, a compiled model needs the plugin in LD_PRELOAD.

#include <stdio.h>
#include <stdlib.h>

#include "tensorflow/c/c_api.h"

static void require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "serve: %s\n", message);
  exit(1);
}

static void check(TF_Status* status) { require(TF_GetCode(status) == TF_OK, TF_Message(status)); }

int main(int argc, char** argv) {
  require(argc == 5 || argc == 6, "usage: serve MODEL INPUT OUTPUT WIDTH [PLUGIN]");
  TF_Status* status = TF_NewStatus();
  if (argc == 6) TF_LoadLibrary(argv[5], status);
  check(status);

  const char* tag = "serve";
  TF_Graph* graph = TF_NewGraph();
  TF_Session* session =
      TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag, 1, graph, NULL, status);
  check(status);
  const TF_Output input = {TF_GraphOperationByName(graph, argv[2]), 0};
  const TF_Output output = {TF_GraphOperationByName(graph, argv[3]), 0};
  require(input.oper && output.oper, "the model has no such nodes");

  const int64_t dims[] = {1, strtol(argv[4], NULL, 10)};
  TF_Tensor* row = TF_AllocateTensor(TF_FLOAT, dims, 2, dims[1] * sizeof(float));
  for (int64_t i = 0; i < dims[1]; ++i) ((float*)TF_TensorData(row))[i] = 1;
  TF_Tensor* answer = NULL;
  TF_SessionRun(session, NULL, &input, &row, 1, &output, &answer, 1, NULL, 0, NULL, status);
  check(status);
  for (int64_t i = 0; i < TF_TensorElementCount(answer); ++i) printf("%.8g\n", ((float*)TF_TensorData(answer))[i]);
  TF_DeleteSession(session, status);
  check(status);
}
