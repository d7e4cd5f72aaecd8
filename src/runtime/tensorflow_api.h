#pragma once

// The part of TensorFlow's C API that the plugin uses. It is looked up at run time, because under Python its symbols
// are not in the global scope, and so that one build serves every release.

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace tfgraft::runtime::tf {

struct Status;
struct Tensor;
struct OpBuilder;
struct KernelBuilder;
struct Construction;
struct Context;
struct ShapeContext;

constexpr int kInvalidArgument = 3;
constexpr int kInternal = 13;

struct Symbol {
  const char* name;

  template <class Function>
  operator Function*() const {
    void* address = dlsym(RTLD_DEFAULT, name);
    for (const char* library : {"libtensorflow_framework.so.2", "libtensorflow_cc.so.2"}) {
      void* loaded = address ? nullptr : dlopen(library, RTLD_NOW | RTLD_NOLOAD);
      if (loaded) address = dlsym(loaded, name);
    }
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
};

/// Throws if TensorFlow is not in the process.
inline const Api& api() {
  static const Api kApi;
  return kApi;
}

}  // namespace tfgraft::runtime::tf
