#include "tfgraft/backends/neuron/backend.h"

#include <absl/strings/str_split.h>

#include "tfgraft/backends/neuron/dialect.h"
#include "tfgraft/backends/neuron/reader.h"
#include "tfgraft/check/examples.h"
#include "tfgraft/formats/graph_def.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"
#include "tfgraft/support/json.h"

namespace tfgraft {
namespace {

constexpr Seconds kListingTimeout{120};

/// A cluster at the one set of sizes that it is compiled for.
struct FixedCluster {
  Model model;
  std::vector<Shape> input_shapes;
  std::vector<Shape> output_shapes;
  /// 0 where Neuron's runtime may split and pad, else -1.
  Ints input_axes;
  Ints output_axes;
};

void empty_large_constants(const Graph& graph) {
  constexpr int64_t kLargestKeptConstant = 1024;
  for (Node* node : graph.nodes()) {
    const Tensor value = node->op() == op::Const ? node->attr<Tensor>("value") : Tensor();
    if (value && value.is_plain() && value.stored_size() > kLargestKeptConstant)
      node->attrs.set("value", Tensor::from_bytes(value.dtype(), value.dims(), ""));
  }
}

class NeuronBackend : public Backend {
 public:
  explicit NeuronBackend(const BackendSetup& setup) : Backend(setup) {
    const std::string name = options().compiler.empty() ? "neuron-cc" : options().compiler;
    const auto compiler = find_program(name);
    if (!compiler)
      throw BadInput("the Neuron compiler '{}' was not found; install neuron-cc, or give its path with --compiler",
                     name);
    if (options().batch_sizes.size() > 1)
      throw BadInput("--batch-size: a NeuronOp holds one executable, so give one size");
    compiler_ = *compiler;
    const Command listing{.words = {compiler_, "list-operators", "--framework", "TENSORFLOW"},
                          .log = setup.scratch / "neuron-operators.txt"};
    if (const std::string ending = run_to_end(listing, kListingTimeout); !ending.empty()) {
      throw BadInput("`{} list-operators` {}: {}", name, ending, log_tail(listing.log));
    }
    operators_ = absl::StrSplit(read_text_file(listing.log), absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty());
  }

  bool supports(Symbol op) const override { return neuron_supports(operators_, op); }
  std::string_view refusal(const Node& node, const Facts& facts) const override {
    return neuron_refusal(operators_, node, facts);
  }

  std::optional<Command> prepare(const Job& job) const override {
    const FixedCluster fixed = fix_sizes(job);
    const Signature& signature = fixed.model.signatures.front();
    Json config{{"inputs", Json::object()}, {"outputs", fetches_of(signature)}};
    for (size_t i = 0; const Port& port : signature.inputs) {
      config["inputs"][port.tensors.front()] = Json::array({*fixed.input_shapes[i++].dims, long_name(port.dtype)});
    }
    write_file(job.folder / "graph_def.pb", encode_graph_def(fixed.model, DefaultAttrs::Write));
    Command command{{compiler_, "compile", "graph_def.pb", "--framework", "TENSORFLOW", "--pipeline", "compile",
                     "SaveTemps", "--output", "graph_def.neff", "--io-config", to_json_text(config)}};
    command.words.insert(command.words.end(), options().compiler_arguments.begin(), options().compiler_arguments.end());
    return command;
  }

  Artifact collect(const Job& job) const override {
    const fs::path executable = job.folder / "graph_def.neff";
    if (!fs::exists(executable) || fs::is_empty(executable)) throw Failure("the compiler wrote nothing");
    return {read_file(executable)};
  }

  void install(Model& /*model*/, const std::vector<Installation>& installations) const override {
    for (const auto& [editor, node, job, artifact, schedule] : installations) {
      const FixedCluster fixed = fix_sizes(*job);
      const Signature& signature = fixed.model.signatures.front();
      if (options().strip) empty_large_constants(fixed.model.graph);
      std::vector<std::string> input_names;
      for (const Port& port : signature.inputs) input_names.push_back(port.tensors.front());
      const DTypes outputs = node->output_types();
      editor->become(*node, op::NeuronOp, node->input_values(),
                     {{"output_dtypes", std::vector(outputs.begin(), outputs.end())},
                      {"graph_def", encode_graph_def(fixed.model, DefaultAttrs::Write)},
                      {"input_names", input_names},
                      {"output_names", fetches_of(signature)},
                      {"input_shapes", fixed.input_shapes},
                      {"output_shapes", fixed.output_shapes},
                      {"executable", artifact->program},
                      {"input_batch_axis", fixed.input_axes},
                      {"output_batch_axis", fixed.output_axes},
                      {"model_config", Ints()}});
    }
  }

 private:
  FixedCluster fix_sizes(const Job& job) const {
    const Cluster& cluster = job.cluster;
    const auto leading = [](int64_t axis) { return axis <= 0; };
    const bool splits = cluster.batch.splittable && std::ranges::all_of(cluster.batch.input_axes, leading) &&
                        std::ranges::all_of(cluster.batch.output_axes, leading);
    const auto fix = [&](std::vector<Shape> shapes, const Ints& axes, const Values& values) {
      for (size_t i = 0; i < shapes.size(); ++i) {
        if (splits && axes[i] == 0 && !options().batch_sizes.empty())
          shapes[i].dims->front() = options().batch_sizes.front();
        if (shapes[i].is_fixed()) continue;
        const std::string way_out = splits && options().batch_sizes.empty()
                                        ? "give --batch-size, or fix the inputs' shapes with --inputs"
                                        : "fix the inputs' shapes with --inputs";
        throw Failure("Neuron compiles fixed shapes only, and '{}' is {}; {}", values[i].name(), to_string(shapes[i]),
                      way_out);
      }
      return shapes;
    };
    FixedCluster fixed{.input_axes = splits ? cluster.batch.input_axes : Ints(cluster.inputs.size(), -1),
                       .output_axes = splits ? cluster.batch.output_axes : Ints(cluster.outputs.size(), -1)};
    fixed.input_shapes = fix(cluster.input_shapes, fixed.input_axes, cluster.inputs);
    fixed.output_shapes = fix(cluster.output_shapes, fixed.output_axes, cluster.outputs);
    fixed.model = as_model(cluster.source, fixed.input_shapes, job.portable.model.producer);
    lower_for_neuron(operators_, fixed.model);
    return fixed;
  }

  std::string compiler_;
  NeuronOperators operators_;
};

}  // namespace

const BackendEntry& neuron_backend() {
  static const BackendEntry kEntry{.name = "neuron",
                                   .title = "Neuron",
                                   .runs_here = false,
                                   .runs_in_serving = false,
                                   .make = make_instance<NeuronBackend>,
                                   .reader = &neuron_reader()};
  return kEntry;
}

}  // namespace tfgraft
