#pragma once

#include <functional>
#include <map>
#include <memory>

#include "program/device_kind.h"
#include "tfgraft/check/tensorflow.h"
#include "tfgraft/offload/cluster.h"
#include "tfgraft/offload/layer_precision.h"
#include "tfgraft/rewrite/graph_editor.h"
#include "tfgraft/support/process.h"

namespace tfgraft {

using native::DeviceKind;

struct BackendOptions {
  /// The program to run in place of the backend's own, and words to add to its command line.
  std::string compiler;
  std::vector<std::string> compiler_arguments;
  /// The only sizes to compile a splittable cluster for.
  Ints batch_sizes;
  /// Leaves out what `restore` needs.
  bool strip = false;
  /// There is an error budget for int8, so a backend may take a model's own quantisation, and land on other steps.
  bool may_requantize = false;
};

/// One attempt to compile one cluster.
struct Job {
  /// The cluster's `source` has the nodes as they were, which is what `restore` must get back.
  Cluster cluster;
  /// The same nodes as a model, for a compiler.
  PortableCluster portable;
  /// The backend's working folder, which holds the portable cluster as cluster.pb.
  std::filesystem::path folder;
  /// What the backend should run the compiled cluster on, if it can.
  std::optional<std::vector<Tensor>> trial_inputs;
  Seconds timeout{};
};

struct Artifact {
  /// What `install` is to store, if anything.
  std::string program;
  /// The compiled cluster's answer to the job's trial inputs, which is held to TensorFlow's. Without it the cluster is
  /// checked only as a part of the whole model.
  std::optional<std::vector<Tensor>> trial_outputs;
  /// What is stored in place of some of the job's weights, by their position.
  std::map<size_t, NarrowWeight> narrow_weights;
};

/// Where the runtime runs a cluster, and how it spreads it over the cores.
struct Schedule {
  /// A batch with this many rows for every core is cut into chunks, which run side by side. 0 for never.
  int64_t chunk_rows = 0;
  /// Each call takes one core. That suits the smallest clusters, and servers with many callers.
  bool one_core = false;
  /// The other two hold for a GPU's cluster where no GPU is found.
  DeviceKind device = DeviceKind::Cpu;

  bool operator==(const Schedule&) const = default;
};

/// Another way to run a compiled cluster, for the tuner to try.
struct Variant {
  Schedule schedule;
  /// Follows the cluster's name in the report: "in chunks of 4 rows".
  std::string description;
};

struct Installation {
  /// The editor of the graph that the node is in.
  GraphEditor* editor;
  /// Has the cluster's inputs, outputs and control edges, and no op yet.
  Node* node;
  const Job* job;
  const Artifact* artifact;
  Schedule schedule;

  /// The job's weights, as they are stored.
  std::vector<Tensor> stored_weights() const {
    std::vector<Tensor> weights = job->portable.weights;
    for (const auto& [position, narrow] : artifact->narrow_weights) weights.at(position) = narrow.bytes;
    return weights;
  }
};

class Backend;
class ClusterReader;
struct BackendSetup;

/// Files and folders to copy, by their place in the folder that `runtime` writes.
using RuntimeFiles = std::map<std::filesystem::path, std::filesystem::path>;

/// What is known of a backend before one is made. Each has a folder in backends/, and a line in its registry.
struct BackendEntry {
  /// What `--backend auto` does with the backend.
  enum class Role : uint8_t {
    Unused,
    /// `auto` starts from this backend's clusters, and takes them when nothing can be timed. Exactly one backend has
    /// this role.
    First,
    /// `auto` times this backend against the first, but only on clusters with few shapes, since a rival compiles for
    /// each shape.
    Rival,
  };

  /// `name` is for flags and reports, and `title` for sentences.
  std::string_view name;
  std::string_view title;
  Role role = Role::Unused;
  /// Whether the backend's clusters can run on this machine.
  bool runs_here = true;
  /// Whether TensorFlow Serving, with the plugin and no flags, runs the backend's clusters.
  bool runs_in_serving = true;
  /// If false, the backend is given the stock ops that composites stand for.
  bool takes_composites = false;
  /// Whether `jit_compile` functions are inlined for the backend, where they mean the same without XLA.
  bool takes_jit_functions = false;
  /// If false, `auto` does not start from this backend on a graph that was narrowed to 16 bits.
  bool takes_16_bit_floats = true;
  /// Whether the backend has a `ClusterNarrower`, and stores weights in fewer bits where they fit.
  bool narrows_layers = false;
  /// Whether a cluster's schedule may name a GPU.
  bool runs_on_gpu = false;
  /// Throws BadInput if the backend cannot be used with these options.
  std::unique_ptr<Backend> (*make)(const BackendSetup&) = nullptr;
  /// False if this installation lacks the backend's compiler or libraries. `auto` and `runtime` then pass it over.
  bool (*is_installed)() = [] { return true; };
  const ClusterReader* reader = nullptr;
  /// The files that the backend's clusters need on a server, besides the plugin. Null if none.
  RuntimeFiles (*runtime_files)() = nullptr;
};

struct BackendSetup {
  const BackendEntry& entry;
  BackendOptions options;
  /// A folder that outlives the backend.
  std::filesystem::path scratch;
  /// Starts TensorFlow unless it is running. Empty if nothing is to be compiled.
  std::function<TensorFlow&()> tensorflow;
};

/// A backend claims nodes, compiles a cluster, and makes the node that stands for one. Clustering, jobs, time
/// limits, checking, retrying and reporting are the same for every backend.
class Backend {
 public:
  explicit Backend(const BackendSetup& setup) : entry_(setup.entry), options_(setup.options) {}
  virtual ~Backend() = default;

  const BackendEntry& entry() const { return entry_; }
  const BackendOptions& options() const { return options_; }

  virtual bool supports(Symbol op) const = 0;
  /// Why this node of a supported op would be refused, or computed wrongly. Empty if it is fine.
  virtual std::string_view refusal(const Node& /*node*/, const Facts& /*facts*/) const { return ""; }
  /// Whether the backend takes loops and branches whole, with the TensorLists that they use.
  virtual bool takes_control_flow() const { return false; }
  /// Whether a signature can run on the backend with nothing left to TensorFlow. It then takes strings and assertions
  /// too, holds its own copy of each loop's functions, and does IEEE's basic arithmetic exactly.
  virtual bool takes_whole_signatures() const { return false; }
  /// Whether the backend's answers may differ from TensorFlow's in the last bits. Such a backend gets no nodes whose
  /// last bits matter.
  virtual bool moves_last_bits() const { return false; }

  /// Whether the backend multiplies a layer's weights by the scale that follows the layer.
  virtual bool folds_scales() const { return false; }

  /// A group of nodes with more outputs than this is cut into several clusters.
  virtual size_t most_outputs() const { return SIZE_MAX; }

  virtual Schedule default_schedule(const Cluster& /*cluster*/) const { return {}; }
  /// The other schedules that may be faster on this many cores. `rows` is 0 unless real inputs showed how many the
  /// cluster gets.
  virtual std::vector<Variant> variants(const Cluster& /*cluster*/, int64_t /*rows*/, int /*cores*/) const {
    return {};
  }

  /// Writes the compiler's inputs. Throws Failure if no part of the cluster could be compiled. The command runs in the
  /// job's folder; without one, `collect` does the work.
  virtual std::optional<Command> prepare(const Job& /*job*/) const { return std::nullopt; }
  /// Reads the compiler's outputs. Throws Failure if they are missing.
  virtual Artifact collect(const Job& /*job*/) const { return {}; }
  /// For a job that compiled, and that outlives the result.
  virtual std::unique_ptr<ClusterNarrower> narrower(const Job& /*job*/, DeviceKind /*device*/) const { return nullptr; }
  /// Takes all the model's clusters at once, so that weights they share are stored once.
  virtual void install(Model& model, const std::vector<Installation>& installations) const = 0;

 private:
  const BackendEntry& entry_;
  BackendOptions options_;
};

/// For `BackendEntry::make`.
template <class Derived>
std::unique_ptr<Backend> make_instance(const BackendSetup& setup) {
  return std::make_unique<Derived>(setup);
}

}  // namespace tfgraft
