#include "tfgraft/check/tensorflow.h"

#include <cstdlib>

#include "tfgraft/check/tensor_file.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"

namespace tfgraft {
namespace {

/// On top of the limit for a run, since a busy machine is slow to import TensorFlow.
constexpr Seconds kStartUp{120};

/// Python puts the current folder first on its path, as an empty entry, and would import a user's json.py from there.
constexpr const char* kRunnerProgram =
    "import sys; sys.path[:] = filter(None, sys.path)\n"
    "from importlib.util import find_spec\n"
    "if not find_spec('tensorflow'): sys.exit('it has no TensorFlow; pip install tensorflow, or tfgraft[cpu]')\n"
    // A quarter of TensorFlow's import goes on Keras, which no saved graph needs, and on collecting no garbage.
    "import gc; gc.disable(); sys.modules['keras'] = None\n"
    "from tfgraft._runner import main\n"
    "del sys.modules['keras']; gc.freeze(); gc.enable(); main()";

}  // namespace

double quantile(std::vector<double> samples, double share) {
  const auto nth = samples.begin() +
                   std::min(static_cast<int64_t>(share * static_cast<double>(samples.size())), std::ssize(samples) - 1);
  std::ranges::nth_element(samples, nth);
  return *nth;
}

Json describe(const std::vector<OpTime>& times, double call_seconds) {
  Json described = Json::array();
  for (const auto& [op, nodes, seconds] : times) {
    // Tracing slows a call, and ops run side by side, so the shares are rough.
    described.push_back(
        {{"op", op}, {"nodes", nodes}, {"seconds", seconds}, {"share", std::min(seconds / call_seconds, 1.0)}});
  }
  return described;
}

TensorFlow::TensorFlow(fs::path folder, Seconds timeout, std::vector<std::string> environment)
    : ModelRunner(timeout), folder_(std::move(folder)), environment_(std::move(environment)) {
  start();
}
TensorFlow::~TensorFlow() = default;

std::string TensorFlow::python() {
  const char* given = std::getenv("TFGRAFT_PYTHON");
  return given ? given : "python3";
}

void TensorFlow::load_op_libraries(const std::vector<fs::path>& paths) {
  std::string lines;
  for (const fs::path& path : paths) lines += fs::absolute(path).string() + '\n';
  setenv("TFGRAFT_OP_LIBRARIES", lines.c_str(), 1);
}

void TensorFlow::start() {
  child_ = std::make_unique<Process>(
      Command{
          .words = {python(), "-c", kRunnerProgram}, .environment = environment_, .log = folder_ / "tensorflow.log"},
      Process::Talk::ByLines);
}

std::string TensorFlow::exchange(const std::string& line, Seconds limit, bool starting) {
  if (auto reply = child_->exchange(line, limit)) return *reply;
  const auto ending = child_->poll();
  child_.reset();
  const std::string how = ending ? fmt::format("{}: {}", *ending, log_tail(folder_ / "tensorflow.log"))
                                 : fmt::format("took more than {:g} s", limit.count());
  if (starting)
    throw RunError(fmt::format("TensorFlow did not start: {} {}", python(), how), RunError::Cause::NotStarted);
  throw RunError("TensorFlow " + how, ending ? RunError::Cause::Refused : RunError::Cause::TimedOut);
}

Json TensorFlow::request(Json message) {
  if (!child_) start();
  message["folder"] = folder_;
  const Json readiness = Json::parse(exchange(R"({"do": "load_op_libraries"})", kStartUp, true));
  if (readiness.contains("error")) throw BadInput("--op-library {}", readiness["error"].get<std::string>());
  Json reply = Json::parse(exchange(to_json_text(message), timeout(), false));
  if (reply.contains("error")) {
    throw RunError(reply["error"].get<std::string>(),
                   reply.value("loading", false) ? RunError::Cause::NotLoaded : RunError::Cause::Refused);
  }
  return reply;
}

SamplesFile TensorFlow::read_samples(const fs::path& file, int most_records) {
  try {
    const Json reply = request({{"do", "read_samples"}, {"path", file}, {"most_records", most_records}});
    const std::vector<Tensor> tensors = read_tensors(reply["tensors"]);
    if (!reply.contains("names")) return {.records = tensors.at(0)};
    SamplesFile samples;
    for (size_t i = 0; i < tensors.size(); ++i) samples.arrays[reply["names"][i]] = tensors[i];
    return samples;
  } catch (const RunError& error) {
    if (error.cause() == RunError::Cause::NotStarted) throw Failure("--samples cannot be used: {}", error.what());
    throw BadInput("--samples {}: {}", file.string(), error.what());
  }
}

void TensorFlow::export_keras_file(const fs::path& file, const fs::path& folder) {
  try {
    request({{"do", "export_keras_file"}, {"path", file}, {"out", folder}});
  } catch (const RunError& error) {
    if (error.cause() == RunError::Cause::NotStarted) throw Failure("{} needs Keras: {}", file.string(), error.what());
    throw BadInput("{}: Keras cannot load and export it: {}", file.string(), error.what());
  }
}

Json TensorFlow::describe_run(const ModelFile& model, const NamedTensors& feeds,
                              const std::vector<std::string>& fetches) {
  std::vector<std::string> names;
  std::vector<Tensor> values;
  for (const auto& [name, value] : feeds) {
    names.push_back(name);
    values.push_back(value);
  }
  Json methods = Json::array();
  for (const MethodCall& call : model.methods)
    methods.push_back(
        {{"path", call.path}, {"overload", call.overload}, {"inputs", call.inputs}, {"outputs", call.outputs}});
  return {{"model",
           {{"path", model.path},
            {"tags", model.tags},
            {"setup", model.setup},
            {"optimized", model.optimized},
            {"target", model.target},
            {"as_object", model.as_object},
            {"methods", methods}}},
          {"feeds", names},
          {"values", write_tensors(folder_ / "feeds.bin", values)},
          {"fetches", fetches}};
}

std::vector<Tensor> TensorFlow::run(const ModelFile& model, const NamedTensors& feeds,
                                    const std::vector<std::string>& fetches, const std::vector<std::string>& targets) {
  Json message = describe_run(model, feeds, fetches);
  message.update({{"do", "run"}, {"targets", targets}});
  return read_tensors(request(std::move(message))["tensors"]);
}

Timing TensorFlow::time(const ModelFile& model, const NamedTensors& feeds, const std::vector<std::string>& fetches,
                        Seconds duration, int callers) {
  Json message = describe_run(model, feeds, fetches);
  message.update({{"do", "time"}, {"seconds", duration.count()}, {"callers", callers}});
  const Json reply = request(std::move(message));
  return {reply["latencies"],    reply["calls_per_second"],   reply["cluster_seconds"],
          reply["load_seconds"], reply["first_call_seconds"], reply["peak_bytes"]};
}

std::optional<std::vector<OpTime>> TensorFlow::time_ops(const ModelFile& model, const NamedTensors& feeds,
                                                        const std::vector<std::string>& fetches, Seconds duration) {
  Json message = describe_run(model, feeds, fetches);
  message.update({{"do", "time_ops"}, {"seconds", duration.count()}});
  const Json reply = request(std::move(message));
  if (!reply.contains("ops")) return std::nullopt;
  std::vector<OpTime> times;
  for (const Json& each : reply["ops"]) times.push_back({each["op"], each["nodes"], each["seconds"]});
  return times;
}

void TensorFlow::start_profile() { request({{"do", "start_profile"}}); }

EngineProfile TensorFlow::finish_profile() {
  const Json reply = request({{"do", "finish_profile"}});
  return {reply["table"], reply["threads"], reply["peak_multiply_adds"]};
}

std::string TensorFlow::gpu_obstacle() try {
  return request({{"do", "gpu_obstacle"}})["reason"];
} catch (const RunError& error) {
  return error.what();
}

int64_t TensorFlow::resident_bytes() { return request({{"do", "resident_bytes"}})["bytes"]; }

void TensorFlow::unload(const ModelFile& model) {
  try {
    if (child_) request({{"do", "unload"}, {"path", model.path}});
  } catch (const RunError&) {
    // A child that is gone holds no model.
    child_.reset();
  }
}

}  // namespace tfgraft
