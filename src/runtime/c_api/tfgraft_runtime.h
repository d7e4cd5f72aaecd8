/* Runs a model that tfgraft compiled, without TensorFlow.
 *
 *   tfgraft_model* model;
 *   if (tfgraft_open("fast/", NULL, &model) != TFGRAFT_OK) puts(tfgraft_error());
 *   const tfgraft_signature* signature = tfgraft_find_signature(model, "serving_default");
 *   tfgraft_tensor x = {.type = TFGRAFT_FLOAT32, .rank = 2, .sizes = {1, 30}, .data = row};
 *   tfgraft_tensor y = {0};
 *   if (tfgraft_run(signature, &x, 1, &y, 1, 0) == TFGRAFT_OK) use(y.data);
 *   tfgraft_free(y.data);
 *   tfgraft_close(model);
 *
 * Any number of threads may call any of these at once, on one model too, until it is closed. After a fork, the child
 * may go on using a model on which no call was running; it gets the GPU only if its parent has not used it.
 *
 * A later library with the same soname runs programs that were built with this header.
 */
#ifndef TFGRAFT_RUNTIME_H
#define TFGRAFT_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN: these are C's names and forms. */

/* Rises with each release that adds to this header. */
#define TFGRAFT_RUNTIME_VERSION 1
#define TFGRAFT_MAX_RANK 16

/* The numbers are TensorFlow's and gRPC's. */
typedef enum tfgraft_code {
  TFGRAFT_OK = 0,
  TFGRAFT_INVALID_ARGUMENT = 3,    /* a request that TensorFlow would refuse */
  TFGRAFT_DEADLINE_EXCEEDED = 4,   /* the call ran out of time */
  TFGRAFT_NOT_FOUND = 5,           /* the folder, or a file of it, is missing */
  TFGRAFT_PERMISSION_DENIED = 7,   /* a file may not be read */
  TFGRAFT_RESOURCE_EXHAUSTED = 8,  /* there is too little memory, or the request is past a limit */
  TFGRAFT_FAILED_PRECONDITION = 9, /* the model needs TensorFlow or a later library, or a tensor needs a GPU */
  TFGRAFT_OUT_OF_RANGE = 11,       /* a buffer is too small for its output */
  TFGRAFT_UNIMPLEMENTED = 12,      /* the request needs what only TensorFlow has */
  TFGRAFT_INTERNAL = 13,
  TFGRAFT_DATA_LOSS = 15 /* a file is damaged or truncated */
} tfgraft_code;

/* The numbers are TensorFlow's. A bool takes one byte, which is 0 or 1. */
typedef enum tfgraft_type {
  TFGRAFT_FLOAT32 = 1,
  TFGRAFT_FLOAT64 = 2,
  TFGRAFT_INT32 = 3,
  TFGRAFT_UINT8 = 4,
  TFGRAFT_INT16 = 5,
  TFGRAFT_INT8 = 6,
  TFGRAFT_STRING = 7, /* each element is a tfgraft_string */
  TFGRAFT_COMPLEX64 = 8,
  TFGRAFT_INT64 = 9,
  TFGRAFT_BOOL = 10,
  TFGRAFT_BFLOAT16 = 14,
  TFGRAFT_UINT16 = 17,
  TFGRAFT_FLOAT16 = 19
} tfgraft_type;

/* The numbers are DLPack's. */
typedef enum tfgraft_device {
  TFGRAFT_CPU = 1,
  TFGRAFT_CUDA = 2 /* the first GPU that CUDA shows, in its primary context */
} tfgraft_device;

/* Any bytes, with no zero at their end. */
typedef struct tfgraft_string {
  const char* data;
  size_t size;
} tfgraft_string;

/* The elements follow each other in row-major order, and are aligned for their type. */
typedef struct tfgraft_tensor {
  int32_t type; /* a tfgraft_type */
  int32_t rank;
  int64_t sizes[TFGRAFT_MAX_RANK];
  void* data;
  size_t bytes;   /* for outputs only: see tfgraft_run */
  int32_t device; /* the tfgraft_device whose memory holds the data; 0 is the CPU too */
} tfgraft_tensor;

/* An input or an output, as the model declares it. */
typedef struct tfgraft_port {
  const char* key;
  int32_t type;         /* a tfgraft_type */
  int32_t rank;         /* -1 if any will do */
  const int64_t* sizes; /* -1 for a size that is free */
} tfgraft_port;

/* A signature, or one overload of a saved method. It belongs to its model, and lasts as long. */
typedef struct tfgraft_signature {
  const char* name;
  size_t input_count;
  const tfgraft_port* inputs;
  size_t output_count;
  const tfgraft_port* outputs;
  const char* method; /* NULL for a signature; else JSON that says how Python nests the tensors */
} tfgraft_signature;

/* Start from {.size = sizeof(tfgraft_options)}: zero is the default of every other field. */
typedef struct tfgraft_options {
  size_t size;
  int32_t threads; /* for each call; by default TFGRAFT_THREADS, or else the cores that the process may use */
  int32_t device;  /* a tfgraft_device; by default TFGRAFT_DEVICE, or else the one that the model was compiled for */
} tfgraft_options;

typedef struct tfgraft_model tfgraft_model;

/* The TFGRAFT_RUNTIME_VERSION of the library itself. */
int32_t tfgraft_runtime_version(void);

/* Why this thread's last call failed. The text lasts until its next one fails. */
const char* tfgraft_error(void);

/* Maps the weights, so the folder's files must not be written to while the model is open; they may be renamed or
 * deleted. `options` may be NULL. On failure, `*model` is NULL. */
tfgraft_code tfgraft_open(const char* folder, const tfgraft_options* options, tfgraft_model** model);
/* Takes NULL too. */
void tfgraft_close(tfgraft_model* model);

size_t tfgraft_signature_count(const tfgraft_model* model);
/* Both give NULL if there is no such signature. A method goes by its path, as "encoder.encode", and its name finds the
 * first of its overloads. */
const tfgraft_signature* tfgraft_signature_at(const tfgraft_model* model, size_t position);
const tfgraft_signature* tfgraft_find_signature(const tfgraft_model* model, const char* name);

/* The tensors are in the order of the signature's ports. Inputs are read where they lie.
 *
 * For each output, set `data` and `bytes` to a buffer of yours, which overlaps no other tensor, or set `data` to NULL
 * for one from the library, which you then give to tfgraft_free. The call sets `type`, `rank` and `sizes`, and sets
 * `bytes` to what the output takes. The bytes of strings follow their elements in the same buffer. If a buffer is too
 * small, the call ends with TFGRAFT_OUT_OF_RANGE, and each `bytes` says what is needed. A call that fails leaves
 * nothing to free.
 *
 * Any tensor but one of strings may have TFGRAFT_CUDA for its `device`. The call then starts by waiting for CUDA's
 * default stream, and its outputs are complete when it returns. A buffer that the library makes on the GPU goes to
 * tfgraft_free_on_gpu. Such tensors are copied only for a signature that does part of its work outside a GPU's plans.
 *
 * A loop stops once `timeout_seconds` have passed. 0 means never. */
tfgraft_code tfgraft_run(const tfgraft_signature* signature, const tfgraft_tensor* inputs, size_t input_count,
                         tfgraft_tensor* outputs, size_t output_count, double timeout_seconds);
/* Both take NULL too. */
void tfgraft_free(void* data);
void tfgraft_free_on_gpu(void* data);

/* Why work that was meant for the GPU has run on the CPU in this process, or would. Empty if all is well. It opens the
 * GPU. The text lasts until the thread asks again. */
const char* tfgraft_gpu_obstacle(void);

/* How long an idle thread spins before it sleeps, for the whole process. The default is 500. With 0, an idle process
 * takes no CPU at once, and each call pays for waking its threads. */
void tfgraft_set_spin_microseconds(int64_t microseconds);

/* The memory that holds weights in the forms that the kernels read, for all open models. A weight is packed by the
 * first call that needs it. */
int64_t tfgraft_packed_bytes(void);

/* NOLINTEND */

#ifdef __cplusplus
}
#endif

#endif
