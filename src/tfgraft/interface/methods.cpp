#include "tfgraft/interface/methods.h"

#include <fmt/core.h>

#include <algorithm>

#include "tfgraft/analysis/computations.h"
#include "tfgraft/formats/method_structure.h"
#include "tfgraft/interface/captures.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {
namespace {

/// Keras traces each inner model for a default signature, and Keras 2 each layer so as to rebuild it from the file.
bool is_for_keras_alone(const SavedObjects& objects, const MethodPath& path) {
  const auto is_layer = [&](int object) { return objects[object].kind == SavedObject::Kind::KerasLayer; };
  const auto layers = std::ranges::count_if(path.owners, is_layer);
  const std::string& name = path.names.back();
  if (name == "_default_save_signature") return true;
  if (layers == 0) return false;
  return (name == "__call__" && layers > 1) || name.starts_with("call_and_return_") ||
         name == "activity_regularizer_fn" || std::ranges::count(path.names, "regularization_losses") > 0;
}

bool is_ordinary_tensor(const Parameter& parameter) {
  return parameter.dtype != DType::Resource && parameter.dtype != DType::Variant;
}

/// "encode", or "encode#2" for the second of several overloads.
std::string overload_name(const MethodPath& path, const Overload& overload, bool is_overloaded) {
  return is_overloaded ? fmt::format("{}#{}", path.text(), overload.position + 1) : path.text();
}

/// An overload on its way to an entry point.
struct Candidate {
  const MethodPath* path;
  Overload* overload;
  std::string name;
  Signature entry_point;
  bool is_named = false;
};

class MethodAdopter {
 public:
  MethodAdopter(Model& model, const std::set<std::string>& wanted, const Warn& warn)
      : model_(model),
        objects_(model.package->objects),
        paths_(methods_of(objects_)),
        captures_(model),
        wanted_(wanted),
        warn_(warn) {}

  void run() {
    std::vector<Candidate> candidates;
    for (const MethodPath& path : paths_) {
      if (path.is_signature() && !signature_for(path)) continue;
      std::vector<Overload>& overloads = objects_[path.method].overloads;
      for (Overload& overload : overloads) {
        Candidate candidate{.path = &path,
                            .overload = &overload,
                            .name = overload_name(path, overload, overloads.size() > 1),
                            .is_named = wanted_.contains(path.text()) || path.is_signature()};
        if (const std::string reason = add_call(candidate); reason.empty()) {
          candidates.push_back(std::move(candidate));
        } else {
          omit(candidate, reason);
        }
      }
    }
    std::ranges::stable_partition(candidates, &Candidate::is_named);
    // The calls that no entry point names in the end are pruned.
    ComputationNumbering numbering(model_);
    has_signatures_ = !model_.signatures.empty();
    warns_of_writes_ = has_signatures_;
    for (const Signature& signature : model_.signatures) {
      const std::optional<Computation> computation = numbering.of(signature);
      remember(signature.name, computation);
      if (computation && computation->changes_state) warns_of_writes_ = false;
    }
    for (Candidate& candidate : candidates) settle(candidate, numbering.of(candidate.entry_point));
    drop_overloads(model_,
                   [&](const MethodPath& /*path*/, const Overload& overload) { return reasons_to_drop_[&overload]; });
    for (SavedObject& object : objects_)
      std::erase_if(object.overloads, [](const Overload& overload) { return overload.entry_point.empty(); });
    erase_unused_entry_points(model_);
  }

 private:
  const Signature* signature_for(const MethodPath& path) const {
    const auto found = std::ranges::find(model_.signatures, path.names.back(), &Signature::name);
    return found == model_.signatures.end() ? nullptr : &*found;
  }

  void omit(const Candidate& candidate, const std::string& reason) { reasons_to_drop_[candidate.overload] = reason; }

  /// Returns why no call was added, or an empty string if one was.
  std::string add_call(Candidate& candidate) {
    Overload& overload = *candidate.overload;
    if (!candidate.is_named && is_for_keras_alone(objects_, *candidate.path))
      return "Keras saved it for its own use; --signature can name it";
    if (!std::ranges::all_of(overload.arguments, is_ordinary_tensor) ||
        !std::ranges::all_of(overload.results, is_ordinary_tensor))
      return "it takes or gives a variable, a dataset or the like";
    Values captured;
    for (const int object : overload.captures) captured.push_back(captures_.find(object));
    if (std::ranges::count(captured, Value()) > 0) return "it uses an object that the graph does not hold";

    std::string prefix = "method_" + candidate.name;
    std::ranges::replace_if(prefix, [](unsigned char c) { return !std::isalnum(c); }, '_');
    // Two paths may read the same, since a dict's key may hold a dot.
    std::string name = candidate.name + "()";
    for (int suffix = 2; !entry_point_names_.insert(name).second; ++suffix)
      name = fmt::format("{}~{}()", candidate.name, suffix);
    Signature& entry_point = candidate.entry_point = {.name = name, .is_method = true};
    Values operands = add_placeholders(prefix, overload, entry_point);
    operands.insert(operands.end(), captured.begin(), captured.end());
    std::vector<DType> dtypes;
    for (const Parameter& result : overload.results) dtypes.push_back(result.dtype);
    Node& call = GraphEditor(model_.graph)
                     .add(prefix, op::StatefulPartitionedCall, operands,
                          {{"f", FunctionRef{overload.function}}, {"Tout", dtypes}});
    if (const Attr* jit = model_.find_function(overload.function)->attrs.find("_XlaMustCompile"))
      call.attrs.set("_XlaMustCompile", *jit);
    for (int i = 0; Parameter & result : overload.results) {
      result.tensor = call.output(i++).name();
      entry_point.outputs.push_back({result.name, {result.tensor}, result.dtype, result.shape});
    }
    if (overload.results.empty()) entry_point.targets = {call.name()};
    return "";
  }

  Values add_placeholders(const std::string& prefix, Overload& overload, Signature& entry_point) {
    Values placeholders;
    std::set<std::string> keys;
    for (Parameter& argument : overload.arguments) {
      const Node& node = GraphEditor(model_.graph)
                             .add(fmt::format("{}/input_{}", prefix, placeholders.size()), op::Placeholder, {},
                                  {{"dtype", argument.dtype}, {"shape", argument.shape}});
      argument.tensor = placeholders.emplace_back(node.output()).name();
      std::string key = argument.name;
      for (int suffix = 1; !keys.insert(key).second; ++suffix) key = fmt::format("{}_{}", argument.name, suffix);
      entry_point.inputs.push_back({key, {argument.tensor}, argument.dtype, argument.shape});
    }
    return placeholders;
  }

  void remember(const std::string& entry_point, const std::optional<Computation>& computation) {
    if (computation) known_[computation->context].emplace_back(entry_point, *computation);
  }

  /// Whether an entry point computes the same. The overload then takes and gives its tensors.
  bool share(const Candidate& candidate, const Computation& own) {
    const MethodPath& path = *candidate.path;
    for (const auto& [name, other] : known_[own.context]) {
      if (!own.is_same_as(other) || (path.is_signature() && name != path.names.back())) continue;
      std::map<std::string, std::string> paired;
      for (size_t i = 0; i < own.arguments.size(); ++i) paired[own.arguments[i]] = other.arguments[i];
      for (Parameter& argument : candidate.overload->arguments) argument.tensor = paired.at(argument.tensor);
      for (Parameter& result : candidate.overload->results)
        result.tensor = other.results.at(own.numbers.at(result.tensor));
      candidate.overload->entry_point = name;
      return true;
    }
    return false;
  }

  void settle(Candidate& candidate, const std::optional<Computation>& computation) {
    if (computation && share(candidate, *computation)) return;
    if (!candidate.is_named && !wanted_.empty()) return omit(candidate, kNotNamed);
    // Variables that a training trace assigns to could not be frozen, and Keras 2 saves such a trace of every model
    // unasked.
    const bool changes_state = computation && computation->changes_state;
    const bool is_of_keras = objects_[candidate.path->owners.back()].kind == SavedObject::Kind::KerasLayer;
    if (!candidate.is_named && candidate.overload->is_for_training && (changes_state || is_of_keras))
      return omit(candidate, "it is the trace for training=True; --signature can name its method");
    // A Keras trace has a free batch size even where the state has a fixed one.
    if (!candidate.is_named && is_of_keras && changes_state && has_signatures_)
      return omit(candidate, "Keras 2 traced it unasked, and it changes state; --signature can name its method");
    if (!candidate.is_named && changes_state && warns_of_writes_) {
      warn_(fmt::format(
          "the method '{}' changes variables or tables, so they are not frozen; --signature can leave it out",
          candidate.name));
    }
    candidate.overload->entry_point = candidate.entry_point.name;
    remember(candidate.entry_point.name, computation);
    model_.signatures.push_back(std::move(candidate.entry_point));
  }

  Model& model_;
  SavedObjects& objects_;
  std::vector<MethodPath> paths_;
  Captures captures_;
  const std::set<std::string>& wanted_;
  const Warn& warn_;
  std::map<const Overload*, std::string> reasons_to_drop_;
  std::set<std::string> entry_point_names_;
  bool has_signatures_ = false;
  /// The model has signatures, and they alone would leave everything to be frozen.
  bool warns_of_writes_ = false;
  /// The entry points so far, by `Computation::context`.
  std::map<int64_t, std::vector<std::pair<std::string, Computation>>> known_;
};

}  // namespace

std::vector<std::string> method_names(const Model& model) {
  if (!model.package) return {};
  std::vector<std::string> names;
  for (const MethodPath& path : methods_of(model.package->objects)) {
    if (!path.is_signature()) names.push_back(path.text());
  }
  return names;
}

void adopt_methods(Model& model, const std::set<std::string>& wanted, const Warn& warn) {
  if (model.package && !model.package->objects.empty()) MethodAdopter(model, wanted, warn).run();
}

std::vector<Omission> drop_overloads(Model& model,
                                     const std::function<std::string(const MethodPath&, Overload&)>& reason_to_drop) {
  SavedObjects& objects = model.package->objects;
  std::vector<Omission> omissions;
  for (const MethodPath& path : methods_of(objects)) {
    std::vector<Overload>& overloads = objects[path.method].overloads;
    std::vector<Overload> kept;
    std::vector<const Overload*> dropped;
    for (Overload& overload : overloads) {
      std::string reason = reason_to_drop(path, overload);
      const auto earlier =
          std::ranges::find_if(dropped, [&](const Overload* each) { return share_calls(*each, overload); });
      if (reason.empty() && earlier != dropped.end())
        reason = fmt::format("it would answer the calls of {}, which is dropped", overload_name(path, **earlier, true));
      if (reason.empty()) {
        kept.push_back(std::move(overload));
      } else {
        dropped.push_back(&overload);
        omissions.push_back({overload_name(path, overload, overloads.size() > 1), reason});
      }
    }
    overloads = std::move(kept);
  }
  std::ranges::copy(omissions, std::back_inserter(model.package->omissions));
  return omissions;
}

bool erase_unused_entry_points(Model& model) {
  std::set<std::string> in_use;
  for (const SavedObject& object : model.package->objects) {
    for (const Overload& overload : object.overloads) in_use.insert(overload.entry_point);
  }
  const auto is_unused = [&](const Signature& each) { return each.is_method && !in_use.contains(each.name); };
  return std::erase_if(model.signatures, is_unused) > 0;
}

void drop_methods_without_inputs(Model& model) {
  if (!model.package) return;
  std::set<std::string> fed;
  for (const Signature& signature : model.signatures) {
    for (const Port& port : signature.inputs) fed.insert(port.tensors.begin(), port.tensors.end());
  }
  const auto is_gone = [&](const Parameter& argument) { return !fed.contains(argument.tensor); };
  drop_overloads(model, [&](const MethodPath& path, const Overload& overload) {
    // A signature loses the input, but Python would go on passing it to a method.
    return path.is_signature() || std::ranges::none_of(overload.arguments, is_gone) ? "" : "--set takes away its input";
  });
  erase_unused_entry_points(model);
}

void drop_objects(Model& model, const std::string& reason) {
  if (!model.package) return;
  for (const std::string& name : method_names(model)) model.package->omissions.push_back({name, reason});
  model.package->objects.clear();
}

}  // namespace tfgraft
