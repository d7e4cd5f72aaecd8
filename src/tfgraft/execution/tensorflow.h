#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <stdexcept>
#include <utility>

#include "tfgraft/execution/process.h"
#include "tfgraft/ir/tensor.h"

namespace tfgraft {

/// TensorFlow refused, crashed or ran out of time.
class RunError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

using NamedTensors = std::map<std::string, Tensor>;

/// A model on disk.
struct ModelFile {
  std::filesystem::path path;
  std::vector<std::string> tags;
  /// Ops to run once after loading.
  std::vector<std::string> setup;
  /// Runs it as a user would, with Grappler on. A reference has it off, since it gives wrong answers on some graphs.
  bool optimized = false;
  /// The server to run it on, with the devices it has. If empty it runs in the child, without them.
  std::string target;
};

struct Timing {
  /// The seconds of each call.
  std::vector<double> latencies;
  double calls_per_second = 0;
  /// Loading and the first call.
  double load_seconds = 0;
  int64_t peak_bytes = 0;
};

/// The value below which this share of the samples lie.
double quantile(std::vector<double> samples, double share);

/// Runs models in a Python child, which is started again after a crash or a timeout.
class TensorFlow {
 public:
  /// Starts the child at once, so that it imports TensorFlow while we do other work.
  TensorFlow(std::filesystem::path folder, Seconds timeout, std::vector<std::string> environment = {});
  ~TensorFlow();

  /// Sets another limit on each run, for as long as it lives.
  class TimeLimit {
   public:
    TimeLimit(TensorFlow& tensorflow, Seconds limit)
        : tensorflow_(tensorflow), usual_(std::exchange(tensorflow.timeout_, limit)) {}
    TimeLimit(const TimeLimit&) = delete;
    TimeLimit& operator=(const TimeLimit&) = delete;
    ~TimeLimit() { tensorflow_.timeout_ = usual_; }

   private:
    TensorFlow& tensorflow_;
    Seconds usual_;
  };

  /// Throws BadInput if the file cannot be read.
  NamedTensors read_samples(const std::filesystem::path& npz);
  /// Loads the model unless it is loaded. Throws RunError.
  std::vector<Tensor> run(const ModelFile& model, const NamedTensors& feeds, const std::vector<std::string>& fetches,
                          const std::vector<std::string>& targets = {});
  /// Calls the model over and over, from `callers` threads.
  Timing time(const ModelFile& model, const NamedTensors& feeds, const std::vector<std::string>& fetches,
              Seconds duration, int callers = 1);
  /// The next run loads it afresh, with its state as it was saved.
  void unload(const ModelFile& model);

  /// The interpreter that has tfgraft and TensorFlow.
  static std::string python();

 private:
  void start();
  nlohmann::ordered_json request(nlohmann::ordered_json message);
  nlohmann::ordered_json describe_run(const ModelFile& model, const NamedTensors& feeds,
                                      const std::vector<std::string>& fetches);

  std::filesystem::path folder_;
  Seconds timeout_;
  std::vector<std::string> environment_;
  std::unique_ptr<Process> child_;
};

}  // namespace tfgraft
