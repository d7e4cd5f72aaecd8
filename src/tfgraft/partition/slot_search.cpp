#include "tfgraft/partition/slot_search.h"

#include <algorithm>
#include <ranges>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/analysis/effects.h"
#include "tfgraft/analysis/loops.h"
#include "tfgraft/partition/updates.h"

namespace tfgraft {
namespace {

/// The `d` of Any(Any(LogicalOr(Equal(d, 0), IsNan(d)))), or null.
Value tested_for_zero_or_nan(Value predicate) {
  predicate = behind_identities(predicate);
  while (const Node* any = predicate.produced_by(op::Any)) predicate = any->input(0);
  const Node* either = predicate.produced_by(op::LogicalOr);
  const Node* equal = either ? either->input(0).produced_by(op::Equal) : nullptr;
  const Node* is_nan = either ? either->input(1).produced_by(op::IsNan) : nullptr;
  if (!equal || !is_nan || equal->input(0) != is_nan->input(0) || scalar_constant(equal->input(1)) != 0) return {};
  return equal->input(0);
}

/// Sqrt(Read(slot) + epsilon), with epsilon > 0.
bool is_root_of_padded_slot(Value value) {
  const Node* root = value.produced_by(op::Sqrt);
  const Node* sum = root ? produced_by(root->input(0), Trait::Addition) : nullptr;
  return sum && is_variable_read(*sum->input(0).node) && scalar_constant(sum->input(1)).value_or(0) > 0;
}

}  // namespace

bool keep_plain_division(Model& model, GraphEditor& editor, Node& branch) {
  if (!branch.op().is_any({op::If, op::StatelessIf}) || branch.fed) return false;
  const Value divisor = tested_for_zero_or_nan(branch.input(0));
  const auto site = call_site(model, branch);
  if (!divisor || !is_root_of_padded_slot(divisor) || !site || effects_of(model, branch) != Effects::Pure) return false;
  const Function& plain = *site->bodies[1];
  const auto outside = [&](Value inner) {
    const auto argument = std::ranges::find(plain.arguments, behind_identities(inner).node);
    if (argument == plain.arguments.end()) return Value();
    return branch.input(site->first_argument() + static_cast<int>(argument - plain.arguments.begin()));
  };
  // The results are the quotient, and then the ids and the table's shape as they came, but perhaps in 64 bits.
  Values results;
  for (const Node* result : plain.results) results.push_back(outside(original_ids(result->input(0))));
  if (results.empty() || std::ranges::count(results | std::views::drop(1), Value()) > 0) return false;
  const Node* division = behind_identities(plain.results.front()->input(0)).produced_by(op::RealDiv);
  if (!division || !gathers_rows(*division->input(1).node)) return false;
  const Node& gather = *division->input(1).node;
  const Value dividend = outside(division->input(0));
  const Value ids = outside(gather.input(1));
  if (!dividend || !ids || outside(gather.input(0)) != divisor) return false;

  const NodeBuilder build = editor.beside(branch);
  results.front() = build.add(op::RealDiv, {dividend, build.add(op::GatherV2, {divisor, ids, build.integer(0)})});
  for (int i = 1; i < std::ssize(results); ++i) {
    const DType dtype = branch.output(i).dtype();
    if (results[i].dtype() != dtype) results[i] = build.add(op::Cast, {results[i]}, {{"DstT", dtype}});
  }
  editor.become_forwarder(branch, results);
  return true;
}

}  // namespace tfgraft
