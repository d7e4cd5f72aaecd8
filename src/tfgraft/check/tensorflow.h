#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <stdexcept>
#include <utility>

#include "tfgraft/ir/tensor.h"
#include "tfgraft/support/process.h"

namespace tfgraft {

/// TensorFlow gave no answer.
class RunError : public std::runtime_error {
 public:
  enum class Cause : uint8_t {
    /// TensorFlow reported an error for these inputs, or crashed on them.
    Refused,
    TimedOut,
    /// No inputs would help with these two.
    NotLoaded,
    NotStarted,
  };

  explicit RunError(const std::string& message, Cause cause = Cause::Refused)
      : std::runtime_error(message), cause_(cause) {}
  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

using NamedTensors = std::map<std::string, Tensor>;

/// The arrays of an .npz file, or the first records of a TFRecord file as a vector of strings.
struct SamplesFile {
  NamedTensors arrays;
  Tensor records;
};

/// How to run an entry point by calling a saved overload under tf.saved_model.load.
struct MethodCall {
  std::string entry_point;
  /// The attributes, keys and indices that lead from the loaded object to the method.
  std::vector<std::string> path;
  int overload = 0;
  /// The entry point's tensors, in the order in which the overload takes and gives them.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

/// A model on disk.
struct ModelFile {
  std::filesystem::path path;
  std::vector<std::string> tags;
  /// Ops to run once after loading.
  std::vector<std::string> setup;
  /// Runs the model as a user would, with Grappler on. A reference runs without Grappler, which gives wrong answers on
  /// some graphs.
  bool optimized = false;
  /// The server to run the model on, with its devices as written. If empty, the model runs in the child with its
  /// devices cleared.
  std::string target;
  /// Loads the model with tf.saved_model.load, and not into a Session. Only whole signatures can then be run.
  bool as_object = false;
  /// A run that feeds the inputs of one of these and fetches its outputs calls it, in a copy of the model apart.
  std::vector<MethodCall> methods;
  /// The model runs without TensorFlow, so Grappler makes no difference to it.
  bool is_standalone = false;
};

struct Timing {
  /// The seconds of each call.
  std::vector<double> latencies;
  double calls_per_second = 0;
  /// The part of the timed calls that was spent in the plugin's clusters.
  double cluster_seconds = 0;
  double load_seconds = 0;
  double first_call_seconds = 0;
  int64_t peak_bytes = 0;
};

/// The time that the nodes of one op type take in a call, by TensorFlow's step statistics.
struct OpTime {
  std::string op;
  int nodes;
  double seconds;
};

/// The "tensorflow_ops" of a report. `call_seconds` is the time of a whole call.
nlohmann::ordered_json describe(const std::vector<OpTime>& times, double call_seconds);

/// What the plugin recorded of the native engine's steps.
struct EngineProfile {
  /// A line for each step. docs/reference/plugin.md gives the columns.
  std::string table;
  int threads;
  /// The most that one core does in a second.
  double peak_multiply_adds;
};

/// The value below which this share of the samples lie.
double quantile(std::vector<double> samples, double share);

/// All that checking needs of TensorFlow.
class ModelRunner {
 public:
  explicit ModelRunner(Seconds timeout) : timeout_(timeout) {}
  virtual ~ModelRunner() = default;

  /// Sets another limit on each run, for as long as it lives.
  class TimeLimit {
   public:
    TimeLimit(ModelRunner& runner, Seconds limit) : runner_(runner), usual_(std::exchange(runner.timeout_, limit)) {}
    TimeLimit(const TimeLimit&) = delete;
    TimeLimit& operator=(const TimeLimit&) = delete;
    ~TimeLimit() { runner_.timeout_ = usual_; }

   private:
    ModelRunner& runner_;
    Seconds usual_;
  };

  Seconds timeout() const { return timeout_; }
  /// The clock by which runs are timed.
  virtual Seconds now() const { return std::chrono::steady_clock::now().time_since_epoch(); }

  /// Loads the model unless it is loaded. Throws RunError.
  virtual std::vector<Tensor> run(const ModelFile& model, const NamedTensors& feeds,
                                  const std::vector<std::string>& fetches, const std::vector<std::string>& targets) = 0;
  std::vector<Tensor> run(const ModelFile& model, const NamedTensors& feeds, const std::vector<std::string>& fetches) {
    return run(model, feeds, fetches, {});
  }
  /// The next run loads the model afresh, with its state as it was saved.
  virtual void unload(const ModelFile& model) = 0;

 private:
  Seconds timeout_;
};

/// Runs models in a Python child, which is started again after a crash or a timeout.
class TensorFlow : public ModelRunner {
 public:
  /// Starts the child at once, so that it imports TensorFlow while we do other work.
  TensorFlow(std::filesystem::path folder, Seconds timeout, std::vector<std::string> environment = {});
  ~TensorFlow() override;

  using ModelRunner::run;
  std::vector<Tensor> run(const ModelFile& model, const NamedTensors& feeds, const std::vector<std::string>& fetches,
                          const std::vector<std::string>& targets) override;
  void unload(const ModelFile& model) override;

  /// Throws BadInput if the file cannot be read, and Failure if TensorFlow does not start.
  SamplesFile read_samples(const std::filesystem::path& file, int most_records);
  /// Has Keras load a file of its own and export it as a SavedModel. Throws as `read_samples` does.
  void export_keras_file(const std::filesystem::path& file, const std::filesystem::path& folder);
  /// Calls the model over and over, from `callers` threads.
  Timing time(const ModelFile& model, const NamedTensors& feeds, const std::vector<std::string>& fetches,
              Seconds duration, int callers = 1);
  /// The ops that compute outside the clusters, the dearest first. Nothing for a model that no Session runs.
  std::optional<std::vector<OpTime>> time_ops(const ModelFile& model, const NamedTensors& feeds,
                                              const std::vector<std::string>& fetches, Seconds duration);
  void start_profile();
  EngineProfile finish_profile();

  /// Why the plugin in the child has run a GPU's work on the CPU, or would. Empty if all is well.
  std::string gpu_obstacle();
  /// The memory that the child holds now.
  int64_t resident_bytes();

  /// The interpreter that has tfgraft and TensorFlow.
  static std::string python();
  /// Has every child that starts later load these libraries of custom ops, or folders of them. Call it before any
  /// other thread starts, since it sets an environment variable.
  static void load_op_libraries(const std::vector<std::filesystem::path>& paths);

 private:
  void start();
  std::string exchange(const std::string& line, Seconds limit, bool starting);
  nlohmann::ordered_json request(nlohmann::ordered_json message);
  nlohmann::ordered_json describe_run(const ModelFile& model, const NamedTensors& feeds,
                                      const std::vector<std::string>& fetches);

  std::filesystem::path folder_;
  std::vector<std::string> environment_;
  std::unique_ptr<Process> child_;
};

}  // namespace tfgraft
