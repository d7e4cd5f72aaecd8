#include "tfgraft/formats/model_file.h"
#include "tfgraft/support/error.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

/// A cut gets the shapes that were inferred for it, so that the part runs and compiles as it did within the whole.
void infer_input_shapes(const Model& model, std::vector<InputChoice>& inputs) {
  Facts facts(model, model.graph);
  facts.infer_all();
  for (InputChoice& input : inputs) {
    const Value value = model.graph.find_value(input.name);
    if (value && !input.shape && facts[value].dims) input.shape = facts[value].shape();
  }
}

void require_outside_loops(const Model& model, const InterfaceOptions& cut) {
  const Frames frames(model.graph, topological_order(model.graph));
  std::vector<std::string> names = cut.outputs;
  for (const InputChoice& input : cut.inputs) names.push_back(input.name);
  for (const std::string& name : names) {
    const Value value = model.graph.find_value(name);
    if (value && frames.of(*value.node) != 0)
      throw BadInput("'{}' is inside a loop; cut before or after the loop", name);
  }
}

}  // namespace

Report extract(const ExtractOptions& options, const Console& console) {
  if (options.source.interface.outputs.empty()) throw BadInput("give --outputs: the tensors at which the part ends");
  OutputOptions output_options = options.output;
  if (output_options.format == OutputOptions::Format::AsSource)
    output_options.format =
        looks_like_graph_def(output_options.path) ? OutputOptions::Format::GraphDef : OutputOptions::Format::SavedModel;
  Output output(output_options, options.source.path);

  Source source = read_source(options.source, console);
  Model& model = source.model;
  InterfaceOptions cut = options.source.interface;
  // Any node of a GraphDef may be named, so all that nothing reads is kept for now, and needs no warning.
  select_interface(model,
                   {.signatures = std::exchange(cut.signatures, {}),
                    .constants = std::exchange(cut.constants, {}),
                    .no_methods_because = "a part has only the tensors that it is cut at"},
                   model.signatures.empty() ? Console().warn : console.warn);
  inline_and_freeze(model);
  require_outside_loops(model, cut);
  infer_input_shapes(model, cut.inputs);
  model.signatures.clear();
  select_interface(model, cut, console.warn);
  inline_and_freeze(model);

  Report report{{"command", "extract"}, {"input", describe_source(options.source, source)}};
  report.update(write_checked(source, output, nullptr, console));
  return report;
}

}  // namespace tfgraft
