#include "tfgraft/execution/tensorflow.h"

#include "tfgraft/execution/tensor_file.h"
#include "tfgraft/formats/files.h"
#include "tfgraft/ir/error.h"

namespace tfgraft {
namespace {

/// On top of the limit for a run, since a busy machine is slow to import TensorFlow.
constexpr Seconds kStartUp{120};

}  // namespace

double quantile(std::vector<double> samples, double share) {
  const auto nth = samples.begin() +
                   std::min(static_cast<int64_t>(share * static_cast<double>(samples.size())), std::ssize(samples) - 1);
  std::ranges::nth_element(samples, nth);
  return *nth;
}

TensorFlow::TensorFlow(fs::path folder, Seconds timeout, std::vector<std::string> environment)
    : folder_(std::move(folder)), timeout_(timeout), environment_(std::move(environment)) {
  start();
}
TensorFlow::~TensorFlow() = default;

std::string TensorFlow::python() {
  const char* given = std::getenv("TFGRAFT_PYTHON");
  return given ? given : "python3";
}

void TensorFlow::start() {
  child_ = std::make_unique<Process>(
      Command{
          .words = {python(), "-m", "tfgraft._runner"}, .environment = environment_, .log = folder_ / "tensorflow.log"},
      Process::Talk::ByLines);
}

Json TensorFlow::request(Json message) {
  if (!child_) start();
  message["folder"] = folder_;
  const bool ready = child_->exchange(R"({"do": "nothing"})", kStartUp).has_value();
  const auto line = ready ? child_->exchange(to_json_text(message), timeout_) : std::nullopt;
  if (!line) {
    const auto ending = child_->poll();
    child_.reset();
    throw RunError(ending ? fmt::format("TensorFlow {}: {}", *ending, log_tail(folder_ / "tensorflow.log"))
                          : fmt::format("TensorFlow took more than {:g} s", timeout_.count()));
  }
  Json reply = Json::parse(*line);
  if (reply.contains("error")) throw RunError(reply["error"].get<std::string>());
  return reply;
}

NamedTensors TensorFlow::read_samples(const fs::path& npz) {
  try {
    const Json reply = request({{"do", "read_samples"}, {"path", npz}});
    NamedTensors samples;
    for (size_t i = 0; const Tensor& tensor : read_tensors(reply["tensors"])) samples[reply["names"][i++]] = tensor;
    return samples;
  } catch (const RunError& error) {
    throw BadInput("--samples {}: {}", npz.string(), error.what());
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
  return {{"model",
           {{"path", model.path},
            {"tags", model.tags},
            {"setup", model.setup},
            {"optimized", model.optimized},
            {"target", model.target}}},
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
  return {reply["latencies"], reply["calls_per_second"], reply["load_seconds"], reply["peak_bytes"]};
}

void TensorFlow::unload(const ModelFile& model) {
  try {
    if (child_) request({{"do", "unload"}, {"path", model.path}});
  } catch (const RunError&) {
    // A child that is gone holds no model.
    child_.reset();
  }
}

}  // namespace tfgraft
