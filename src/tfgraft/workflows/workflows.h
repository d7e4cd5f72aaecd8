#pragma once

// One function for each command: options in, report out. docs/reference describes the options and the reports.
// Each throws BadInput for what the user gave, and Failure for a check or a requirement that did not hold.

#include <filesystem>

#include "tfgraft/check/check_options.h"
#include "tfgraft/interface/interface.h"
#include "tfgraft/partition/placement.h"
#include "tfgraft/partition/traffic.h"
#include "tfgraft/passes/passes.h"
#include "tfgraft/support/console.h"
#include "tfgraft/tuning/chooser_options.h"

namespace tfgraft {

struct SourceOptions {
  std::filesystem::path path;
  std::vector<std::string> tags;
  bool skip_invalid_edges = false;
  InterfaceOptions interface;
};

struct OutputOptions {
  enum class Format : uint8_t { AsSource, SavedModel, GraphDef };

  std::filesystem::path path;
  Format format = Format::AsSource;
  bool force = false;
};

struct OptimizeOptions {
  SourceOptions source;
  OutputOptions output;
  PipelineOptions passes;
  std::filesystem::path dump_folder;
  CheckOptions check;
};

Report optimize(const OptimizeOptions& options, const Console& console = {});

struct PrecisionOptions {
  OptimizeOptions optimize;
  NarrowingSearch narrowing;
};

/// Without `check.max_error`, reports the error and enforces nothing.
Report precision(const PrecisionOptions& options, const Console& console = {});

struct CompileOptions : ChooserOptions {
  OptimizeOptions optimize;
};

Report compile(const CompileOptions& options, const Console& console = {});

struct RuntimeOptions {
  std::filesystem::path folder;
  bool force = false;
  /// Leaves out the libraries of every backend but our own engine.
  bool native_only = false;
  /// Writes the C library that runs a model without TensorFlow, in place of the plugin.
  bool standalone = false;
};

/// Writes the libraries that a server without Python needs, and a Dockerfile.
Report write_runtime(const RuntimeOptions& options, const Console& console = {});

struct RestoreCommandOptions {
  SourceOptions source;
  OutputOptions output;
  bool all = false;
  std::filesystem::path original;
  CheckOptions check;
};

Report restore(const RestoreCommandOptions& options, const Console& console = {});

struct ExtractOptions {
  /// The source's inputs and outputs name tensors. For a SavedModel, they are tensors of its graph once calls are
  /// inlined.
  SourceOptions source;
  OutputOptions output;
};
Report extract(const ExtractOptions& options, const Console& console = {});

struct PartitionOptions {
  SourceOptions source;
  OutputOptions output;
  std::filesystem::path cluster;
  std::optional<int> worker;
  PlacementOptions placement;
  bool fuse = true;
  std::filesystem::path subgraph_folder;
  /// Runs the result in one process, with its devices cleared.
  CheckOptions check;
  DistinctIds distinct_ids = DistinctIds::WhenLarge;
  /// Freezes the dense layers that nothing trains, and runs them on the native engine.
  bool compile = false;
};

Report partition(const PartitionOptions& options, const Console& console = {});

/// Where a model runs: on the server at `target`, or at the worker of the cluster file, or else in our own process.
struct ServerOptions {
  std::filesystem::path cluster;
  std::string target;
};

struct InspectOptions {
  SourceOptions source;
  /// If given, also says what this backend would take.
  std::string backend;
  BackendOptions backend_options;
  ClaimOptions claims;
};

Report inspect(const InspectOptions& options, const Console& console = {});

struct VerifyOptions {
  SourceOptions original;
  std::filesystem::path rewritten;
  /// Where the rewritten model runs.
  ServerOptions server;
  /// The rewritten model runs without TensorFlow.
  bool standalone = false;
  CheckOptions check;
};

/// Reports a difference between the models, and does not throw for one.
Report verify(const VerifyOptions& options, const Console& console = {});

struct BenchOptions {
  /// The first is the baseline, and gives the inputs.
  std::vector<SourceOptions> models;
  std::vector<std::filesystem::path> samples;
  ServerOptions server;
  /// Ops to run once after loading, such as a GraphDef's initialiser.
  std::vector<std::string> setup;
  std::optional<int64_t> batch_size;
  int threads = 0;
  int callers = 1;
  /// How long each model is timed.
  Seconds duration{3};
  /// Also times each step of the native engine, in calls of its own, and shows the last model.
  bool profile = false;
  /// Each model that has an index runs without TensorFlow.
  bool standalone = false;
};

Report bench(const BenchOptions& options, const Console& console = {});

}  // namespace tfgraft
