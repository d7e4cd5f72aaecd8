#include "runtime/openvino/session_fallback.h"

#include <algorithm>
#include <mutex>
#include <protozero/pbf_writer.hpp>

#include "program/stored_form.h"
#include "runtime/tensorflow/api.h"

namespace tfgraft::runtime::openvino {
namespace {

using tf::api;
using tf::session_api;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// Field numbers of ConfigProto and its parts.
enum ConfigField : uint8_t { kDeviceCount = 1, kIntraOpThreads = 2, kInterOpThreads = 5, kGraphOptions = 10 };
enum DeviceCountField : uint8_t { kDeviceType = 1, kCount = 2 };
enum GraphOptionsField : uint8_t { kOptimizerOptions = 3, kRewriteOptions = 10 };
enum OptimizerField : uint8_t { kOptLevel = 3, kInlineFunctions = 4, kJitLevel = 5 };
constexpr int kDisableMetaOptimizer = 19;
/// OptimizerOptions.L0 and OptimizerOptions.OFF.
constexpr int kLevelOff = -1;

/// No optimisation, since Grappler would regroup the arithmetic that is being checked.
void add_graph_options(protozero::pbf_writer& config) {
  protozero::pbf_writer options(config, kGraphOptions);
  protozero::pbf_writer optimizer(options, kOptimizerOptions);
  optimizer.add_enum(kOptLevel, kLevelOff);
  optimizer.add_bool(kInlineFunctions, true);
  optimizer.add_enum(kJitLevel, kLevelOff);
  optimizer.commit();
  protozero::pbf_writer(options, kRewriteOptions).add_bool(kDisableMetaOptimizer, true);
}

/// An encoded ConfigProto.
std::string session_config(int threads) {
  std::string encoded;
  protozero::pbf_writer config(encoded);
  protozero::pbf_writer devices(config, kDeviceCount);
  devices.add_string(kDeviceType, "GPU");
  devices.add_int32(kCount, 0);
  devices.commit();
  config.add_int32(kIntraOpThreads, threads);
  // Ops run on the calling thread, which may be the only thread of its pool.
  config.add_int32(kInterOpThreads, -1);
  add_graph_options(config);
  return encoded;
}

class SessionFallback : public Fallback {
 public:
  SessionFallback(std::string graph_def, int threads) : graph_def_(std::move(graph_def)), threads_(threads) {}

  void run(std::span<const Buffer> inputs, std::span<const std::string_view> weights,
           const Allocate& allocate) override {
    start_once();
    if (inputs.size() + weights.size() != feeds_.size()) throw Unavailable("its stored nodes have other inputs");
    std::vector<Owned<tf::Tensor>> held;
    std::vector<tf::Tensor*> values;
    for (size_t i = 0; i < feeds_.size(); ++i) {
      held.push_back(i < inputs.size() ? view(feeds_[i], inputs[i]) : weight(feeds_[i], weights[i - inputs.size()]));
      values.push_back(held.back().get());
    }

    const tf::OwnedStatus status;
    std::vector<tf::Tensor*> results(fetches_.size());
    session_api().run(session_.get(), nullptr, feeds_.data(), values.data(), static_cast<int>(feeds_.size()),
                      fetches_.data(), results.data(), static_cast<int>(fetches_.size()), nullptr, 0, nullptr,
                      status.get());
    for (tf::Tensor* result : results) held.emplace_back(result, api().delete_tensor);
    if (status.code() == tf::Code::NotFound) throw Unavailable(status.message());
    if (status.code() == tf::Code::ResourceExhausted) throw tf::CodedError(status.code(), status.message());
    if (status.code() != tf::Code::Ok) throw std::invalid_argument(status.message());
    for (size_t i = 0; i < results.size(); ++i) {
      std::copy_n(static_cast<const char*>(api().data(results[i])), api().byte_size(results[i]),
                  allocate(i, tf::sizes_of(results[i])));
    }
  }

 private:
  void start_once() {
    const std::scoped_lock lock(mutex_);
    if (session_) return;
    try {
      import_graph();
      start_session();
    } catch (const std::runtime_error& error) {
      throw Unavailable(error.what());
    }
    graph_def_ = std::string();
  }

  void import_graph() {
    const tf::SessionApi& calls = session_api();
    const tf::OwnedStatus status;
    const Owned<tf::Bytes> bytes(calls.new_bytes(graph_def_.data(), graph_def_.size()), calls.delete_bytes);
    const Owned<tf::ImportOptions> options(calls.new_import_options(), calls.delete_import_options);
    graph_ = {calls.new_graph(), calls.delete_graph};
    calls.import_graph(graph_.get(), bytes.get(), options.get(), status.get());
    status.check();
    feeds_ = numbered_nodes(stored_form::fallback_input);
    fetches_ = numbered_nodes(stored_form::fallback_output);
  }

  void start_session() {
    const tf::SessionApi& calls = session_api();
    const tf::OwnedStatus status;
    const Owned<tf::SessionOptions> options(calls.new_session_options(), calls.delete_session_options);
    const std::string config = session_config(threads_);
    calls.set_config(options.get(), config.data(), config.size(), status.get());
    status.check();
    session_ = {calls.new_session(graph_.get(), options.get(), status.get()),
                [](tf::Session* session) { session_api().delete_session(session, tf::OwnedStatus().get()); }};
    status.check();
  }

  std::vector<tf::Output> numbered_nodes(std::string (*name_of)(size_t)) const {
    std::vector<tf::Output> outputs;
    while (tf::Operation* node = session_api().find_operation(graph_.get(), name_of(outputs.size()).c_str()))
      outputs.push_back({node, 0});
    return outputs;
  }

  /// TensorFlow neither frees nor writes the memory, and copies it only if it is not aligned.
  static Owned<tf::Tensor> view(tf::Output feed, const Buffer& buffer) {
    const int type = session_api().type_of(feed);
    const size_t bytes = element_count(buffer.sizes) * api().type_width(type);
    return {session_api().new_tensor(
                type, buffer.sizes.data(), static_cast<int>(buffer.sizes.size()), buffer.data, bytes,
                [](void*, size_t, void*) {}, nullptr),
            api().delete_tensor};
  }

  Owned<tf::Tensor> weight(tf::Output feed, std::string_view bytes) const {
    const tf::OwnedStatus status;
    Sizes sizes(std::max(session_api().rank_of(graph_.get(), feed, status.get()), 0));
    session_api().shape_of(graph_.get(), feed, sizes.data(), static_cast<int>(sizes.size()), status.get());
    const bool is_fixed = status.code() == tf::Code::Ok && std::ranges::count(sizes, -1) == 0;
    if (!is_fixed || element_count(sizes) * api().type_width(session_api().type_of(feed)) != bytes.size())
      throw Unavailable("its stored nodes have other weights");
    return view(feed, {sizes, const_cast<char*>(bytes.data())});
  }

  std::string graph_def_;
  int threads_;
  std::mutex mutex_;
  Owned<tf::Graph> graph_{nullptr, nullptr};
  Owned<tf::Session> session_{nullptr, nullptr};
  std::vector<tf::Output> feeds_;
  std::vector<tf::Output> fetches_;
};

}  // namespace

std::unique_ptr<Fallback> make_session_fallback(std::string graph_def, int threads) {
  return std::make_unique<SessionFallback>(std::move(graph_def), threads);
}

}  // namespace tfgraft::runtime::openvino
