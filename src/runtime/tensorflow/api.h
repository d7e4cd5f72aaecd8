#pragma once

// The part of TensorFlow's C API that the plugin uses. The functions are looked up at run time, because under Python
// they are not in the global scope, and so that one build serves every release.

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

#include "program/errors.h"
#include "runtime/buffer.h"

namespace tfgraft::runtime::tf {

struct Status;
struct Tensor;
struct OpBuilder;
struct KernelBuilder;
struct Construction;
struct Context;
struct ShapeContext;
struct Bytes;
struct Graph;
struct Operation;
struct ImportOptions;
struct Session;
struct SessionOptions;

/// An element of a tensor of strings.
struct String {
  uint64_t words[3];
};

struct Output {
  Operation* operation;
  int index;
};

using native::Code;
using native::CodedError;

/// Null if TensorFlow lacks the symbol.
inline void* find_symbol(const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  for (const char* library : {"libtensorflow_framework.so.2", "libtensorflow_cc.so.2"}) {
    void* loaded = address ? nullptr : dlopen(library, RTLD_NOW | RTLD_NOLOAD);
    if (loaded) address = dlsym(loaded, name);
  }
  return address;
}

struct Symbol {
  const char* name;

  template <class Function>
  operator Function*() const {
    void* address = find_symbol(name);
    if (!address) throw std::runtime_error(std::string("TensorFlow is not loaded, or lacks ") + name);
    return reinterpret_cast<Function*>(address);
  }
};

struct Api {
  Status* (*new_status)() = Symbol{"TF_NewStatus"};
  void (*delete_status)(Status*) = Symbol{"TF_DeleteStatus"};
  void (*set_status)(Status*, int, const char*) = Symbol{"TF_SetStatus"};
  int (*code)(const Status*) = Symbol{"TF_GetCode"};
  const char* (*message)(const Status*) = Symbol{"TF_Message"};

  OpBuilder* (*new_op)(const char*) = Symbol{"TF_NewOpDefinitionBuilder"};
  void (*add_attr)(OpBuilder*, const char*) = Symbol{"TF_OpDefinitionBuilderAddAttr"};
  void (*add_input)(OpBuilder*, const char*) = Symbol{"TF_OpDefinitionBuilderAddInput"};
  void (*add_output)(OpBuilder*, const char*) = Symbol{"TF_OpDefinitionBuilderAddOutput"};
  void (*set_shape_function)(OpBuilder*, void (*)(ShapeContext*, Status*)) = Symbol{
      "TF_OpDefinitionBuilderSetShapeInferenceFunction"};
  void (*set_unknown_shapes)(ShapeContext*, Status*) = Symbol{"TF_ShapeInferenceContextSetUnknownShape"};
  void (*register_op)(OpBuilder*, Status*) = Symbol{"TF_RegisterOpDefinition"};
  KernelBuilder* (*new_kernel)(const char*, const char*, void* (*)(Construction*), void (*)(void*, Context*),
                               void (*)(void*)) = Symbol{"TF_NewKernelBuilder"};
  void (*register_kernel)(const char*, KernelBuilder*, Status*) = Symbol{"TF_RegisterKernelBuilder"};

  void (*attr_size)(Construction*, const char*, int32_t*, int32_t*,
                    Status*) = Symbol{"TF_OpKernelConstruction_GetAttrSize"};
  void (*attr_int)(Construction*, const char*, int64_t*, Status*) = Symbol{"TF_OpKernelConstruction_GetAttrInt64"};
  void (*attr_ints)(Construction*, const char*, int64_t*, int,
                    Status*) = Symbol{"TF_OpKernelConstruction_GetAttrInt64List"};
  void (*attr_text)(Construction*, const char*, char*, size_t,
                    Status*) = Symbol{"TF_OpKernelConstruction_GetAttrString"};
  void (*fail_construction)(Construction*, Status*) = Symbol{"TF_OpKernelConstruction_Failure"};

  int (*input_count)(Context*) = Symbol{"TF_NumInputs"};
  int (*output_count)(Context*) = Symbol{"TF_NumOutputs"};
  void (*get_input)(Context*, int, Tensor**, Status*) = Symbol{"TF_GetInput"};
  int (*output_type)(Context*, int) = Symbol{"TF_ExpectedOutputDataType"};
  Tensor* (*allocate_output)(Context*, int, int, const int64_t*, int, size_t, Status*) = Symbol{"TF_AllocateOutput"};
  void (*fail)(Context*, Status*) = Symbol{"TF_OpKernelContext_Failure"};

  size_t (*type_width)(int) = Symbol{"TF_DataTypeSize"};
  int (*tensor_type)(const Tensor*) = Symbol{"TF_TensorType"};
  void* (*data)(const Tensor*) = Symbol{"TF_TensorData"};
  size_t (*byte_size)(const Tensor*) = Symbol{"TF_TensorByteSize"};
  int (*rank)(const Tensor*) = Symbol{"TF_NumDims"};
  int64_t (*dim)(const Tensor*, int) = Symbol{"TF_Dim"};
  void (*delete_tensor)(Tensor*) = Symbol{"TF_DeleteTensor"};

  const char* (*string_data)(const String*) = Symbol{"TF_StringGetDataPointer"};
  size_t (*string_size)(const String*) = Symbol{"TF_StringGetSize"};
  void (*set_string)(String*, const char*, size_t) = Symbol{"TF_StringCopy"};
};

/// Throws if TensorFlow is not in the process.
inline const Api& api() {
  static const Api kApi;
  return kApi;
}

/// Kept apart from `Api`, so that a host without the Session functions can still load the plugin.
struct SessionApi {
  Bytes* (*new_bytes)(const void*, size_t) = Symbol{"TF_NewBufferFromString"};
  void (*delete_bytes)(Bytes*) = Symbol{"TF_DeleteBuffer"};
  Tensor* (*new_tensor)(int, const int64_t*, int, void*, size_t, void (*)(void*, size_t, void*),
                        void*) = Symbol{"TF_NewTensor"};

  Graph* (*new_graph)() = Symbol{"TF_NewGraph"};
  void (*delete_graph)(Graph*) = Symbol{"TF_DeleteGraph"};
  ImportOptions* (*new_import_options)() = Symbol{"TF_NewImportGraphDefOptions"};
  void (*delete_import_options)(ImportOptions*) = Symbol{"TF_DeleteImportGraphDefOptions"};
  void (*import_graph)(Graph*, const Bytes*, const ImportOptions*, Status*) = Symbol{"TF_GraphImportGraphDef"};
  Operation* (*find_operation)(Graph*, const char*) = Symbol{"TF_GraphOperationByName"};
  int (*type_of)(Output) = Symbol{"TF_OperationOutputType"};
  int (*rank_of)(Graph*, Output, Status*) = Symbol{"TF_GraphGetTensorNumDims"};
  void (*shape_of)(Graph*, Output, int64_t*, int, Status*) = Symbol{"TF_GraphGetTensorShape"};

  SessionOptions* (*new_session_options)() = Symbol{"TF_NewSessionOptions"};
  void (*delete_session_options)(SessionOptions*) = Symbol{"TF_DeleteSessionOptions"};
  void (*set_config)(SessionOptions*, const void*, size_t, Status*) = Symbol{"TF_SetConfig"};
  Session* (*new_session)(Graph*, const SessionOptions*, Status*) = Symbol{"TF_NewSession"};
  void (*delete_session)(Session*, Status*) = Symbol{"TF_DeleteSession"};
  void (*run)(Session*, const Bytes*, const Output*, Tensor* const*, int, const Output*, Tensor**, int,
              const Operation* const*, int, Bytes*, Status*) = Symbol{"TF_SessionRun"};
};

inline const SessionApi& session_api() {
  static const SessionApi kApi;
  return kApi;
}

class OwnedStatus {
 public:
  Status* get() const { return status_.get(); }
  Code code() const { return static_cast<Code>(api().code(get())); }
  const char* message() const { return api().message(get()); }
  void check() const {
    if (code() != Code::Ok) throw CodedError(code(), message());
  }

 private:
  std::unique_ptr<Status, void (*)(Status*)> status_{api().new_status(), api().delete_status};
};

inline Sizes sizes_of(const Tensor* tensor) {
  Sizes sizes(api().rank(tensor));
  for (int axis = 0; axis < std::ssize(sizes); ++axis) sizes[axis] = api().dim(tensor, axis);
  return sizes;
}

/// The threads that TensorFlow gives the op, however they were set, or 0 if this TensorFlow does not tell.
///
/// The C API has no call for this number. But a Context is an OpKernelContext, whose `eigen_device<ThreadPoolDevice>()`
/// is exported, and Eigen's device starts with its pool and its number of threads.
inline int intra_op_threads(const Context* context) {
  struct EigenDevice {
    const void* pool;
    int threads;
  };
  static const auto kDeviceOf = reinterpret_cast<const EigenDevice* (*)(const Context*)>(
      find_symbol("_ZNK10tensorflow15OpKernelContext12eigen_deviceIN5Eigen16ThreadPoolDeviceEEERKT_v"));
  constexpr int kMostPlausible = 1 << 16;
  const int threads = kDeviceOf ? kDeviceOf(context)->threads : 0;
  return threads > 0 && threads < kMostPlausible ? threads : 0;
}

}  // namespace tfgraft::runtime::tf
