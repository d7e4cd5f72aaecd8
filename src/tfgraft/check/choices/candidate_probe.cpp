// Beside the node that picks, a wider top-k reads the same scores:
//
//   scores -> TopK(3) -> Gather(names) -> output        scores -> TopK(22) -> Gather(names) -> labels
//
// Nothing can be fetched from inside a loop, so a decoder's arg-maxes put their candidates in a queue, which a second
// run empties.
#include "tfgraft/check/choices/candidate_probe.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tfgraft/check/probe.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {
namespace {

/// Candidates beyond twice those that a top-k picks, and all of those for a token.
constexpr int64_t kSpareCandidates = 16;
constexpr int64_t kTokenCandidates = 32;

/// The scores that the node picks by, as floats of which the largest win. A softmax keeps the order of its logits, and
/// hides how close they are.
Value scores_for(const Node& picker, const NodeBuilder& build) {
  Value scores = picker.input(0);
  while (!scores.node->fed && scores.node->op().is_any({op::Identity, op::Softmax, op::LogSoftmax}))
    scores = scores.node->input(0);
  scores = build.add(op::Cast, {scores}, {{"DstT", DType::F32}});
  return picker.op() == op::ArgMin ? build.add(op::Neg, {scores}) : scores;
}

Value length_of_rows(Value scores, const NodeBuilder& build) {
  return build.add(op::StridedSlice,
                   {build.add(op::Shape, {scores}), build.ints({-1}), build.ints({0}), build.ints({1})},
                   {{"shrink_axis_mask", 1}});
}

Value as_matrix(Value value, Value columns, const NodeBuilder& build) {
  return build.add(op::Reshape, {value, build.add(op::Pack, {build.integer(-1), columns})});
}

/// For each row of a matrix. Scores far below the best are a mask's, and would make any gap look small.
Value variances_of(Value scores, const NodeBuilder& build) {
  constexpr double kReachOfScores = 64;
  const auto number = [&](double value) { return build.constant(Tensor::scalar(DType::F32, value)); };
  const auto along_rows = [&](std::string_view op, Value value) {
    return build.add(op, {value, build.ints({1})}, {{"keep_dims", true}});
  };
  const Value best = along_rows(op::Max, scores);
  const Value reach =
      build.add(op::Mul, {build.add(op::Maximum, {build.add(op::Abs, {best}), number(1)}), number(kReachOfScores)});
  const Value is_score = build.add(op::Greater, {scores, build.add(op::Sub, {best, reach})});
  const auto sum_of = [&](Value each) {
    return along_rows(op::Sum, build.add(op::SelectV2, {is_score, each, number(0)}));
  };
  const Value count = sum_of(number(1));
  const auto mean_of = [&](Value each) { return build.add(op::DivNoNan, {sum_of(each), count}); };
  return mean_of(build.add(op::SquaredDifference, {scores, mean_of(scores)}));
}

/// These two return the labels, the scores and the variances.
Values add_ranking_candidates(Graph& graph, const Ranking& ranking) {
  GraphEditor editor(graph);
  const Node& picker = *ranking.picker;
  const NodeBuilder build = editor.beside(picker, "/candidates/");
  const Value scores = scores_for(picker, build);
  const Value length = length_of_rows(scores, build);
  const Value picked =
      is_arg_extreme(picker) ? build.integer(1) : build.add(op::Cast, {picker.input(1)}, {{"DstT", DType::I32}});
  const Value wanted =
      build.add(op::AddV2, {build.add(op::Mul, {picked, build.integer(2)}), build.integer(kSpareCandidates)});
  const Value width = build.add(op::Minimum, {wanted, length});
  const Node& best = *build.add(op::TopKV2, {scores, width}).node;
  Value labels = build.add(op::Cast, {best.output(1)}, {{"DstT", picker.outputs().back().dtype()}});
  for (const auto [original, slot] : ranking.labelling) {
    Node& copy = graph.add_like(*original, original->name() + "/candidates");
    copy.attrs.erase("_output_shapes");
    for (int i = 0; i < original->num_inputs(); ++i) graph.add_input(copy, i == slot ? labels : original->input(i));
    labels = copy.output();
  }
  return {as_matrix(labels, width, build), as_matrix(best.output(0), width, build),
          variances_of(as_matrix(scores, length, build), build)};
}

Values add_token_candidates(Graph& graph, const std::vector<NestedValue>& pickers) {
  const Attr types = std::vector{DType::I32, DType::F32, DType::F32};
  const Attr shapes = std::vector<Shape>{{Ints{kTokenCandidates}}, {Ints{kTokenCandidates}}, {Ints{1}}};
  const auto open_queue = [&](const NodeBuilder& build) {
    return build.add(op::FIFOQueueV2, {},
                     {{"component_types", types}, {"shapes", shapes}, {"shared_name", "tfgraft_candidates"}});
  };
  for (const auto& [token, function] : pickers) {
    GraphEditor editor(function ? function->body : graph);
    const NodeBuilder build = editor.beside(*token.node, "/candidates/");
    const Value all = scores_for(*token.node, build);
    const Value scores = as_matrix(all, length_of_rows(all, build), build);
    // A vocabulary may be smaller than the queue's rows.
    const Value padded = build.add(
        op::PadV2, {scores, build.constant(Tensor::from_ints(DType::I32, {2, 2}, Ints{0, 0, 0, kTokenCandidates})),
                    build.constant(Tensor::scalar(DType::F32, -INFINITY))});
    const Node& best = *build.add(op::TopKV2, {padded, build.integer(kTokenCandidates)}).node;
    const Value put = build.add(op::QueueEnqueueManyV2,
                                {open_queue(build), best.output(1), best.output(0), variances_of(scores, build)});
    editor.graph().add_control(*put.node, *token.node);
    if (function) function->stateful = true;
  }
  GraphEditor editor(graph);
  const NodeBuilder build = editor.at({"candidates/"});
  const Value queue = open_queue(build);
  return build.add(op::QueueDequeueManyV2, {queue, build.add(op::QueueSizeV2, {queue})}, {{"component_types", types}})
      .node->outputs();
}

}  // namespace

CandidateProbe::CandidateProbe(const Model& model, const Signature& signature, const std::string& output,
                               ModelRunner& runner, const std::filesystem::path& folder,
                               const std::vector<std::string>& setup)
    : runner_(runner), signature_{.name = signature.name, .inputs = signature.inputs} {
  Model probe = model.clone();
  const OutputOrigin origin = origin_of(probe, probe.graph.find_value(output));
  if (!origin.ranking) filler_ = output;
  for (const Value value : origin.ranking ? add_ranking_candidates(probe.graph, *origin.ranking)
                                          : add_token_candidates(probe.graph, origin.token_pickers))
    signature_.outputs.push_back({value.name(), {value.name()}, value.dtype()});
  // Signatures come before methods.
  probe.signatures.insert(probe.signatures.begin(), signature_)->name = "tfgraft_candidates";
  probe.pin_interface();
  file_ = write_probe(std::move(probe), folder);
  file_.setup = setup;
  file_.methods.clear();
}

std::optional<Candidates> CandidateProbe::run(const Example& example) try {
  const NamedTensors feeds = feeds_of(signature_, example);
  if (!filler_.empty()) runner_.run(file_, feeds, {filler_});
  const std::vector<Tensor> found = runner_.run(file_, feeds, fetches_of(signature_));
  if (found.at(0).dims() != found.at(1).dims()) return std::nullopt;
  const std::vector<double> variances = found.at(2).doubles();
  return Candidates{found[0], found[1],
                    std::sqrt(std::reduce(variances.begin(), variances.end()) / static_cast<double>(variances.size()))};
} catch (const RunError&) {
  // The queue may be half filled.
  runner_.unload(file_);
  return std::nullopt;
}

const std::optional<Candidates>& CandidateProbe::on(const Example& example) {
  for (const auto& [inputs, candidates] : known_) {
    if (inputs == example.inputs) return candidates;
  }
  return known_.emplace_back(example.inputs, run(example)).second;
}

}  // namespace tfgraft
