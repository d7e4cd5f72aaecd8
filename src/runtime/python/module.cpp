// tfgraft_runtime._native: the part of a call that must be quick. python/tfgraft_runtime has the rest, and its
// _native.pyi the types.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <forward_list>
#include <numeric>
#include <optional>
#include <span>

#include "program/type.h"
#include "runtime/c_api/tfgraft_runtime.h"

namespace tfgraft::python {
namespace {

namespace nb = nanobind;
using native::Type;

nb::object helper(const char* name) { return nb::module_::import_("tfgraft_runtime._tensors").attr(name); }

void check(tfgraft_code code) {
  if (code == TFGRAFT_OK) return;
  const nb::object error = nb::module_::import_("tfgraft_runtime._errors")
                               .attr("error_for")(static_cast<int>(code), nb::bytes(tfgraft_error()));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

/// Names in a model need not be UTF-8.
nb::str text_of(const char* bytes) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes, static_cast<Py_ssize_t>(std::strlen(bytes)), "replace"));
}

Type type_of(int32_t dtype) { return native::type_of_dtype(dtype).value(); }

/// How NumPy holds a type. bfloat16, which it lacks, goes by its bits.
struct ArrayType {
  nb::dlpack::dtype_code code;
  /// The formats of the buffer protocol, between spaces.
  std::string_view formats;
};

ArrayType array_type_of(Type type) {
  using enum nb::dlpack::dtype_code;
  switch (type) {
    case Type::Float16:
    case Type::Float32:
    case Type::Float64: return {Float, " e f d "};
    case Type::Complex64: return {Complex, " Zf "};
    case Type::Bool: return {Bool, " ? "};
    case Type::UInt8:
    case Type::UInt16:
    case Type::BFloat16: return {UInt, " B H "};
    default: return {Int, " b h i l q "};
  }
}

void set_sizes(tfgraft_tensor& tensor, const auto& sizes) {
  if (sizes.size() > TFGRAFT_MAX_RANK) throw nb::value_error("an input has more than 16 axes");
  tensor.rank = static_cast<int32_t>(sizes.size());
  std::ranges::copy(sizes, tensor.sizes);
}

/// The elements of an array, which cannot be freed or resized while this lives.
class BorrowedArray {
 public:
  explicit BorrowedArray(nb::handle array)
      : is_held_(PyObject_GetBuffer(array.ptr(), &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0) {
    if (!is_held_) PyErr_Clear();
  }
  BorrowedArray(const BorrowedArray&) = delete;
  BorrowedArray& operator=(const BorrowedArray&) = delete;
  ~BorrowedArray() {
    if (is_held_) PyBuffer_Release(&view_);
  }

  bool holds(Type type) const {
    return is_held_ && view_.itemsize == width_of(type) &&
           reinterpret_cast<uintptr_t>(view_.buf) % view_.itemsize == 0 &&
           array_type_of(type).formats.find(' ' + std::string(view_.format) + ' ') != std::string_view::npos;
  }

  void describe(tfgraft_tensor& tensor) const {
    set_sizes(tensor, std::span(view_.shape, view_.ndim));
    tensor.data = view_.buf;
  }

 private:
  Py_buffer view_{};
  bool is_held_;
};

nb::dlpack::dtype dlpack_type_of(Type type) {
  const nb::dlpack::dtype_code code =
      type == Type::BFloat16 ? nb::dlpack::dtype_code::Bfloat : array_type_of(type).code;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * width_of(type)), 1};
}

using GpuArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cuda>;

/// From a DLPack capsule. Nothing unless it is contiguous and of this type, since nothing on the GPU is converted.
std::optional<GpuArray> gpu_array_of(nb::handle capsule, Type type) {
  GpuArray array;
  const bool fits = nb::try_cast(capsule, array, /*convert=*/false) && array.dtype() == dlpack_type_of(type);
  return fits ? std::optional(array) : std::nullopt;
}

/// The inputs of one call, with all that keeps their elements.
class Inputs {
 public:
  void add(nb::handle value, const tfgraft_port& port) {
    tfgraft_tensor& tensor = tensors.emplace_back(tfgraft_tensor{.type = port.type});
    const Type type = type_of(port.type);
    if (type == Type::String) return add_strings(value, port, tensor);
    if (type == Type::BFloat16 || !arrays_.emplace_front(value).holds(type)) {
      if (const nb::object capsule = helper("capsule_if_on_gpu")(value); !capsule.is_none())
        return add_from_gpu(capsule, port, tensor);
      const nb::object converted = helper("as_array")(value, name_of(type), text_of(port.key));
      if (!arrays_.emplace_front(converted).holds(type)) throw nb::type_error("an input cannot be read as an array");
    }
    arrays_.front().describe(tensor);
  }

  bool has_any_on_gpu() const { return !on_gpu_.empty(); }

  std::vector<tfgraft_tensor> tensors;

 private:
  void add_from_gpu(nb::handle capsule, const tfgraft_port& port, tfgraft_tensor& tensor) {
    const std::optional<GpuArray> array = gpu_array_of(capsule, type_of(port.type));
    if (!array) {
      const nb::str message = nb::str("the input '{}' is on the GPU, so it must be contiguous and {} already")
                                  .format(text_of(port.key), name_of(type_of(port.type)));
      throw nb::type_error(message.c_str());
    }
    on_gpu_.push_back(*array);
    set_sizes(tensor, std::span(array->shape_ptr(), array->ndim()));
    tensor.data = const_cast<void*>(array->data());
    tensor.device = TFGRAFT_CUDA;
  }

  void add_strings(nb::handle value, const tfgraft_port& port, tfgraft_tensor& tensor) {
    const nb::object sizes_and_items = helper("as_strings")(value, text_of(port.key));
    set_sizes(tensor, nb::cast<std::vector<int64_t>>(sizes_and_items[0]));
    auto& [items, strings] = strings_.emplace_front(sizes_and_items[1], std::vector<tfgraft_string>());
    for (const nb::handle item : items) {
      const auto bytes = nb::borrow<nb::bytes>(item);
      strings.push_back({bytes.c_str(), bytes.size()});
    }
    tensor.data = strings.data();
  }

  std::forward_list<BorrowedArray> arrays_;
  std::vector<GpuArray> on_gpu_;
  std::forward_list<std::pair<nb::object, std::vector<tfgraft_string>>> strings_;
};

/// The outputs of one call. The buffer of an array passes to that array.
class Outputs {
 public:
  Outputs(std::span<const tfgraft_port> ports, bool stay_on_gpu) : tensors(ports.size()) {
    for (size_t i = 0; stay_on_gpu && i < ports.size(); ++i)
      tensors[i].device = ports[i].type == TFGRAFT_STRING ? TFGRAFT_CPU : TFGRAFT_CUDA;
  }
  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;
  ~Outputs() {
    for (const tfgraft_tensor& tensor : tensors)
      (tensor.device == TFGRAFT_CUDA ? tfgraft_free_on_gpu : tfgraft_free)(tensor.data);
  }

  nb::object take(size_t output) {
    tfgraft_tensor& tensor = tensors[output];
    const Type type = type_of(tensor.type);
    if (type == Type::String) return strings_of(tensor);
    size_t sizes[TFGRAFT_MAX_RANK];
    std::copy_n(tensor.sizes, tensor.rank, sizes);
    if (tensor.device == TFGRAFT_CUDA) {
      const nb::capsule owner(tensor.data, [](void* data) noexcept { tfgraft_free_on_gpu(data); });
      return nb::ndarray<nb::array_api>(std::exchange(tensor.data, nullptr), tensor.rank, sizes, owner, nullptr,
                                        dlpack_type_of(type), nb::device::cuda::value)
          .cast();
    }
    const nb::capsule owner(tensor.data, [](void* data) noexcept { tfgraft_free(data); });
    const nb::dlpack::dtype dtype{static_cast<uint8_t>(array_type_of(type).code),
                                  static_cast<uint8_t>(8 * width_of(type)), 1};
    const nb::object array =
        nb::ndarray<nb::numpy>(std::exchange(tensor.data, nullptr), tensor.rank, sizes, owner, nullptr, dtype).cast();
    return type == Type::BFloat16 ? helper("from_bfloat16")(array) : array;
  }

  std::vector<tfgraft_tensor> tensors;

 private:
  static nb::object strings_of(const tfgraft_tensor& tensor) {
    const std::vector<int64_t> sizes(tensor.sizes, tensor.sizes + tensor.rank);
    const size_t count = std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
    nb::list items;
    for (const tfgraft_string& each : std::span(static_cast<const tfgraft_string*>(tensor.data), count))
      items.append(nb::bytes(each.data, each.size));
    return helper("from_strings")(sizes, items);
  }
};

nb::dict describe(std::span<const tfgraft_port> ports) {
  nb::dict described;
  for (const tfgraft_port& port : ports) {
    const nb::object sizes =
        port.rank < 0 ? nb::none() : nb::cast(std::vector<int64_t>(port.sizes, port.sizes + port.rank));
    described[text_of(port.key)] = helper("spec_of")(name_of(type_of(port.type)), sizes);
  }
  return described;
}

class Signature {
 public:
  Signature(std::shared_ptr<tfgraft_model> model, const tfgraft_signature& signature, double timeout)
      : model_(std::move(model)), signature_(&signature), timeout_(timeout) {
    for (const tfgraft_port& port : inputs()) input_keys_.push_back(text_of(port.key));
    for (const tfgraft_port& port : outputs()) output_keys_.push_back(text_of(port.key));
  }

  std::span<const tfgraft_port> inputs() const { return {signature_->inputs, signature_->input_count}; }
  std::span<const tfgraft_port> outputs() const { return {signature_->outputs, signature_->output_count}; }
  nb::str name() const { return text_of(signature_->name); }
  nb::object method() const { return signature_->method ? nb::object(text_of(signature_->method)) : nb::none(); }

  Signature with_timeout(double seconds) const {
    if (!(seconds > 0)) throw nb::value_error("the timeout is not a number of seconds above 0");
    return {model_, *signature_, seconds};
  }

  /// As in TensorFlow, a signature's only input may go without its key.
  nb::dict call(const nb::args& positional, const nb::kwargs& named) const {
    const bool is_by_position = input_keys_.size() == 1 && positional.size() == 1 && named.empty();
    if (!is_by_position && (!positional.empty() || named.size() != input_keys_.size())) reject(named);
    Inputs given;
    for (size_t i = 0; i < input_keys_.size(); ++i) {
      const nb::handle value =
          is_by_position ? positional[0] : nb::handle(PyDict_GetItem(named.ptr(), input_keys_[i].ptr()));
      if (!value) reject(named);
      given.add(value, inputs()[i]);
    }
    Outputs results(outputs(), given.has_any_on_gpu());
    run(given, results);
    nb::dict answer;
    for (size_t i = 0; i < output_keys_.size(); ++i) answer[output_keys_[i]] = results.take(i);
    return answer;
  }

  /// Takes and gives the tensors in the order of the ports.
  nb::list call_in_order(const nb::sequence& tensors) const {
    if (nb::len(tensors) != input_keys_.size()) throw nb::type_error("the call has the wrong number of inputs");
    Inputs given;
    for (size_t i = 0; i < input_keys_.size(); ++i) given.add(nb::object(tensors[i]), inputs()[i]);
    Outputs results(outputs(), given.has_any_on_gpu());
    run(given, results);
    nb::list answer;
    for (size_t i = 0; i < output_keys_.size(); ++i) answer.append(results.take(i));
    return answer;
  }

 private:
  [[noreturn]] void reject(const nb::kwargs& named) const {
    const nb::str message = nb::str("'{}' takes its inputs by the keys {}, and was given the keys {}")
                                .format(name(), input_keys_, named.keys());
    throw nb::type_error(message.c_str());
  }

  void run(const Inputs& given, Outputs& results) const {
    tfgraft_code code = TFGRAFT_OK;
    {
      const nb::gil_scoped_release others_may_run;
      code = tfgraft_run(signature_, given.tensors.data(), given.tensors.size(), results.tensors.data(),
                         results.tensors.size(), timeout_);
    }
    check(code);
  }

  std::shared_ptr<tfgraft_model> model_;
  const tfgraft_signature* signature_;
  double timeout_;
  std::vector<nb::str> input_keys_;
  std::vector<nb::str> output_keys_;
};

/// Of a DLPack capsule of a tensor on the GPU. None unless some input could take it.
nb::object spec_of_capsule(nb::handle capsule) {
  GpuArray array;
  if (!nb::try_cast(capsule, array, /*convert=*/false)) return nb::none();
  for (size_t number = 0; number < std::size(native::kTypes); ++number) {
    const auto type = static_cast<Type>(number);
    if (type == Type::String || type == Type::List || dlpack_type_of(type) != array.dtype()) continue;
    return helper("spec_of")(name_of(type), std::vector(array.shape_ptr(), array.shape_ptr() + array.ndim()));
  }
  return nb::none();
}

std::vector<Signature> open_model(const nb::bytes& folder, int threads, int device) {
  const tfgraft_options options{.size = sizeof options, .threads = threads, .device = device};
  tfgraft_model* opened = nullptr;
  tfgraft_code code = TFGRAFT_OK;
  {
    const char* path = folder.c_str();
    const nb::gil_scoped_release others_may_run;
    code = tfgraft_open(path, &options, &opened);
  }
  check(code);
  const std::shared_ptr<tfgraft_model> model(opened, tfgraft_close);
  std::vector<Signature> signatures;
  for (size_t i = 0; i < tfgraft_signature_count(opened); ++i)
    signatures.emplace_back(model, *tfgraft_signature_at(opened, i), 0);
  return signatures;
}

}  // namespace
}  // namespace tfgraft::python

NB_MODULE(_native, module) {  // NOLINT: the macro's own names and parameters.
  using namespace tfgraft::python;
  nanobind::class_<Signature>(module, "Signature")
      .def("__call__", &Signature::call)
      .def("_call_in_order", &Signature::call_in_order)
      .def("with_timeout", &Signature::with_timeout)
      .def_prop_ro("name", &Signature::name)
      .def_prop_ro("method", &Signature::method)
      .def_prop_ro("inputs", [](const Signature& self) { return describe(self.inputs()); })
      .def_prop_ro("outputs", [](const Signature& self) { return describe(self.outputs()); });
  module.def("open_model", open_model);
  module.def("set_spin_microseconds", tfgraft_set_spin_microseconds);
  module.def("spec_of_capsule", spec_of_capsule);
  module.def("gpu_obstacle", [] { return text_of(tfgraft_gpu_obstacle()); });
  module.def("packed_bytes", tfgraft_packed_bytes);
}
