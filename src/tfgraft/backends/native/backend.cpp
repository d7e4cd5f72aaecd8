// A cluster becomes a program for our own engine, in three stages: lower/translation.h, fuse/fusion.h and
// lower/assembly.h.
#include "tfgraft/backends/native/backend.h"

#include "tfgraft/backends/chunk_schedules.h"
#include "tfgraft/backends/native/claims/claims.h"
#include "tfgraft/backends/native/fuse/fusion.h"
#include "tfgraft/backends/native/lower/assembly.h"
#include "tfgraft/backends/native/lower/translation.h"
#include "tfgraft/backends/native/quantize/narrower.h"
#include "tfgraft/backends/native/quantize/weight_uses.h"
#include "tfgraft/check/examples.h"
#include "tfgraft/formats/graph_def.h"
#include "tfgraft/offload/plugin_cluster.h"
#include "tfgraft/offload/selection.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"

namespace tfgraft {
namespace {

class NativeBackend : public Backend {
 public:
  explicit NativeBackend(const BackendSetup& setup) : Backend(setup), tensorflow_(setup.tensorflow) {}

  bool supports(Symbol op) const override {
    return lowering::supports(op) || (options().may_requantize && lowering::is_fake_quant(op));
  }
  std::string_view refusal(const Node& node, const Facts& facts) const override {
    return lowering::refusal(node, facts);
  }
  bool takes_control_flow() const override { return true; }
  bool takes_whole_signatures() const override { return true; }
  bool moves_last_bits() const override { return true; }

  Schedule default_schedule(const Cluster& cluster) const override { return usual_schedule(cluster, options()); }
  std::vector<Variant> variants(const Cluster& cluster, int64_t rows, int cores) const override {
    return other_schedules(cluster, options(), rows, cores);
  }

  Artifact collect(const Job& job) const override {
    lowering::Draft draft = draft_of(job);
    lowering::store_narrow_where_exact(draft);
    Artifact artifact = lowering::artifact_of(draft);
    if (job.trial_inputs) artifact.trial_outputs = run_in_plugin(job, artifact, *job.trial_inputs);
    return artifact;
  }

  std::unique_ptr<ClusterNarrower> narrower(const Job& job, DeviceKind device) const override {
    return lowering::make_narrower(draft_of(job), device);
  }

  void install(Model& model, const std::vector<Installation>& installations) const override {
    install_plugin_clusters(*this, model, installations, Fallback::Never);
  }

 private:
  static lowering::Draft draft_of(const Job& job) {
    lowering::Draft draft = lowering::translate(job);
    lowering::fuse(draft);
    return draft;
  }

  std::vector<Tensor> run_in_plugin(const Job& job, const Artifact& artifact, const std::vector<Tensor>& inputs) const {
    const Model model = build_cluster_model(*this, job, artifact, {});
    const ModelFile file{job.folder / "compiled.pb"};
    write_file(file.path, encode_graph_def(model));
    const Signature& signature = model.signatures.front();
    TensorFlow& tensorflow = tensorflow_();
    try {
      const TensorFlow::TimeLimit limit(tensorflow, job.timeout);
      std::vector<Tensor> outputs =
          tensorflow.run(file, feeds_of(signature, {.inputs = inputs}), fetches_of(signature));
      tensorflow.unload(file);
      return outputs;
    } catch (const RunError& error) {
      tensorflow.unload(file);
      throw Failure("the native engine failed: {}", error.what());
    }
  }

  std::function<TensorFlow&()> tensorflow_;
};

}  // namespace

const BackendEntry& native_backend() {
  static const BackendEntry kEntry{.name = "native",
                                   .title = "the native engine",
                                   .role = BackendEntry::Role::First,
                                   .takes_composites = true,
                                   .takes_jit_functions = true,
                                   .takes_16_bit_floats = false,
                                   .narrows_layers = true,
                                   .runs_on_gpu = true,
                                   .make = make_instance<NativeBackend>,
                                   .reader = &plugin_cluster_reader()};
  return kEntry;
}

}  // namespace tfgraft
