#include "tfgraft/check/standalone_runner.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <future>

#include "engine/system/threads.h"
#include "runtime/profiling.h"
#include "runtime/standalone/model.h"
#include "tfgraft/check/engine_tensors.h"
#include "tfgraft/support/json.h"

namespace tfgraft {
namespace {

using SteadyClock = std::chrono::steady_clock;
using TensorNames = std::vector<std::string>;

Seconds time_since(SteadyClock::time_point start) { return SteadyClock::now() - start; }

int64_t own_resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

/// The names of the ports' tensors, in the order of an index's ports. Empty where the keys do not match.
TensorNames in_order_of(const std::vector<native::IndexedPort>& indexed, const std::vector<Port>& ports) {
  std::map<std::string, std::string> by_key;
  for (const Port& port : ports) {
    for (size_t i = 0; i < port.tensors.size(); ++i)
      by_key[port.tensors.size() == 1 ? port.key : port.key + '/' + std::to_string(i)] = port.tensors[i];
  }
  TensorNames names;
  for (const native::IndexedPort& port : indexed) names.push_back(by_key[port.key]);
  return names;
}

/// The checker knows a model's overloads by their places in the written file, which lists those that were kept.
std::optional<size_t> entry_point_of(const MethodCall& call, const std::vector<native::EntryPoint>& entry_points) {
  for (size_t i = 0; i < entry_points.size(); ++i) {
    if (entry_points[i].method.empty()) continue;
    const Json method = Json::parse(entry_points[i].method);
    if (method["path"] == Json(call.path) && method["overload"] == call.overload) return i;
  }
  return std::nullopt;
}

}  // namespace

/// A request that any number of threads may make, over and over.
class StandaloneRunner::BoundCall {
 public:
  BoundCall(standalone::Model& model, size_t entry_point, const std::vector<Tensor>& inputs, TensorNames outputs,
            Seconds timeout)
      : model_(model), entry_point_(entry_point), inputs_(inputs), outputs_(std::move(outputs)), timeout_(timeout) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (static_cast<int>(inputs[i].dtype()) != dtype_of(model.entry_points()[entry_point].inputs[i].type))
        throw RunError("an input has another type than the model takes");
    }
  }

  NamedTensors run() const try {
    const std::vector<native::IndexedPort>& ports = model_.entry_points()[entry_point_].outputs;
    EngineOutputs results(ports.size());
    native::CallScope scope(SteadyClock::now() + std::chrono::duration_cast<SteadyClock::duration>(timeout_));
    model_.run(
        entry_point_, inputs_.buffers(),
        [&](size_t output, const Ints& sizes) { return results.allocate(output, ports[output].type, sizes); }, scope);
    NamedTensors named;
    for (size_t i = 0; i < ports.size(); ++i) named[outputs_.at(i)] = results.take(i);
    return named;
  } catch (const std::exception& error) {
    const bool timed_out = native::code_of(error) == native::Code::DeadlineExceeded;
    throw RunError(native::message_of(error), timed_out ? RunError::Cause::TimedOut : RunError::Cause::Refused);
  }

 private:
  standalone::Model& model_;
  size_t entry_point_;
  EngineInputs inputs_;
  TensorNames outputs_;
  Seconds timeout_;
};

StandaloneRunner::StandaloneRunner(Callable model, ModelRunner* tensorflow, Seconds timeout, int threads)
    : ModelRunner(timeout), model_(std::move(model)), tensorflow_(tensorflow), threads_(threads) {}
StandaloneRunner::~StandaloneRunner() = default;

standalone::Model& StandaloneRunner::loaded(bool for_methods) try {
  std::unique_ptr<standalone::Model>& copy = copies_[for_methods ? 1 : 0];
  if (!copy) copy = std::make_unique<standalone::Model>(model_.file.path, standalone::Options{threads_});
  return *copy;
} catch (const native::CodedError& error) {
  throw RunError(error.what(), RunError::Cause::NotLoaded);
}

std::unique_ptr<StandaloneRunner::BoundCall> StandaloneRunner::bind(const ModelFile& file, const NamedTensors& feeds,
                                                                    const TensorNames& fetches) {
  const auto bind_if_fed = [&](standalone::Model& model, size_t entry_point, const TensorNames& inputs,
                               const TensorNames& outputs) -> std::unique_ptr<BoundCall> {
    std::vector<Tensor> tensors;
    for (const std::string& name : inputs) {
      if (!feeds.contains(name)) return nullptr;
      tensors.push_back(feeds.at(name));
    }
    const auto is_given = [&](const std::string& fetch) { return std::ranges::count(outputs, fetch) > 0; };
    if (!std::ranges::all_of(fetches, is_given)) return nullptr;
    return std::make_unique<BoundCall>(model, entry_point, tensors, outputs, timeout());
  };
  for (const MethodCall& call : file.methods) {
    const auto entry_point = entry_point_of(call, loaded(false).entry_points());
    if (!entry_point || std::set(fetches.begin(), fetches.end()) != std::set(call.outputs.begin(), call.outputs.end()))
      continue;
    if (auto bound = bind_if_fed(loaded(true), *entry_point, call.inputs, call.outputs)) return bound;
  }
  // Under `signatures`, Python calls the copy that has the methods.
  const auto is_called = [&](const Signature& signature) {
    return std::ranges::any_of(file.methods,
                               [&](const MethodCall& call) { return call.entry_point == signature.name; });
  };
  for (const Signature& signature : model_.signatures) {
    if (signature.is_method || fetches_of(signature) != fetches) continue;
    standalone::Model& model = loaded(is_called(signature));
    for (size_t i = 0; i < model.entry_points().size(); ++i) {
      const native::EntryPoint& indexed = model.entry_points()[i];
      if (!indexed.method.empty() || indexed.name != signature.name) continue;
      if (auto bound = bind_if_fed(model, i, in_order_of(indexed.inputs, signature.inputs),
                                   in_order_of(indexed.outputs, signature.outputs)))
        return bound;
    }
  }
  return nullptr;
}

std::vector<Tensor> StandaloneRunner::run(const ModelFile& file, const NamedTensors& feeds, const TensorNames& fetches,
                                          const TensorNames& targets) {
  loaded(false);
  if (fetches.empty()) return {};
  const std::unique_ptr<BoundCall> call = bind(file, feeds, fetches);
  if (!call && tensorflow_) return tensorflow_->run(file, feeds, fetches, targets);
  if (!call) throw RunError("the signature or method needs TensorFlow, or an input is missing");
  const NamedTensors results = call->run();
  std::vector<Tensor> fetched;
  for (const std::string& name : fetches) fetched.push_back(results.at(name));
  return fetched;
}

void StandaloneRunner::unload(const ModelFile& file) {
  for (std::unique_ptr<standalone::Model>& copy : copies_) copy.reset();
  if (tensorflow_) tensorflow_->unload(file);
}

void StandaloneRunner::start_profile() { tfgraft_start_profile(); }

EngineProfile StandaloneRunner::finish_profile() const {
  return {tfgraft_finish_profile(), threads_ > 0 ? threads_ : native::thread_count(),
          static_cast<double>(tfgraft_peak_multiply_adds())};
}

Timing StandaloneRunner::time(const NamedTensors& feeds, const TensorNames& fetches, Seconds duration, int callers) {
  const int64_t bytes_before = own_resident_bytes();
  const SteadyClock::time_point before_load = SteadyClock::now();
  const std::unique_ptr<BoundCall> call = bind(model_.file, feeds, fetches);
  if (!call) throw RunError("the signature or method needs TensorFlow");
  if (!start_up_) {
    const Seconds loading = time_since(before_load);
    call->run();
    start_up_ = {.load_seconds = loading.count(),
                 .first_call_seconds = (time_since(before_load) - loading).count(),
                 .peak_bytes = std::max<int64_t>(own_resident_bytes() - bytes_before, 0)};
  }
  const SteadyClock::time_point start = SteadyClock::now();
  const auto keep_calling = [&] {
    std::vector<double> latencies;
    while (latencies.empty() || time_since(start) < duration) {
      const SteadyClock::time_point before = SteadyClock::now();
      call->run();
      latencies.push_back(time_since(before).count());
    }
    return latencies;
  };
  std::vector<std::future<std::vector<double>>> threads;
  for (int i = 0; i < callers; ++i) threads.push_back(std::async(std::launch::async, keep_calling));
  Timing timing = *start_up_;
  for (auto& thread : threads) std::ranges::copy(thread.get(), std::back_inserter(timing.latencies));
  timing.calls_per_second = static_cast<double>(timing.latencies.size()) / time_since(start).count();
  for (const double latency : timing.latencies) timing.cluster_seconds += latency;
  return timing;
}

}  // namespace tfgraft
