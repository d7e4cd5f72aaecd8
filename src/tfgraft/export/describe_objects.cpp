// The source's object graph names functions and variables that are gone, so a new one is made. It has the methods that
// were kept, where they were. Each overload is a small function that calls its entry point's:
//
//   serve(x, weights...)  ->  tfgraft_entry_point(x, weights...)  <-  signatures["serving_default"](x, weights...)

#include <algorithm>
#include <deque>

#include "tfgraft/export/finish.h"
#include "tfgraft/export/identity.h"
#include "tfgraft/export/state_objects.h"
#include "tfgraft/interface/methods.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/rewrite/graph_editor.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

/// Marks the root, its signatures, the methods, and the objects that lead to one.
std::vector<bool> objects_to_keep(const SavedObjects& objects) {
  std::vector<std::vector<int>> owners(objects.size());
  std::vector<int> pending{0};
  for (int i = 0; i < std::ssize(objects); ++i) {
    for (const SavedObject::Child& child : objects[i].children) owners[child.object].push_back(i);
    if (!objects[i].overloads.empty()) pending.push_back(i);
  }
  if (const int signatures = objects.front().child(kSignaturesAttribute); signatures >= 0)
    pending.push_back(signatures);
  std::vector<bool> kept(objects.size());
  while (!pending.empty()) {
    const int object = pending.back();
    pending.pop_back();
    if (kept[object]) continue;
    kept[object] = true;
    pending.insert(pending.end(), owners[object].begin(), owners[object].end());
  }
  return kept;
}

/// State is described anew, so an object that held some is kept only for its methods.
SavedObject empty_copy_of(const SavedObject& object) {
  using enum SavedObject::Kind;
  if (object.kind == Method) return {.kind = Method, .encoding = object.encoding};
  return {.kind = object.kind == List || object.kind == Dict || object.kind == Signatures ? object.kind : Plain};
}

class ObjectDescriber {
 public:
  explicit ObjectDescriber(Model& model) : model_(model), source_(model.package->objects), state_(model, objects_) {}

  /// Returns the nodes of the main graph that the objects stand for.
  std::vector<Node*> run() {
    const std::vector<bool> kept = objects_to_keep(source_);
    std::vector<int> places(source_.size(), -1);
    for (size_t i = 0; i < source_.size(); ++i) {
      if (!kept[i]) continue;
      places[i] = static_cast<int>(objects_.size());
      objects_.push_back(empty_copy_of(source_[i]));
    }
    for (size_t i = 0; i < source_.size(); ++i) {
      const bool is_signature = is_under_signatures(static_cast<int>(i));
      for (int position = 0; const Overload& overload : source_[i].overloads) {
        Overload written = wrap(overload, is_signature);
        written.position = position++;
        objects_[places[i]].overloads.push_back(std::move(written));
      }
    }
    for (size_t i = 0; i < source_.size(); ++i) {
      if (kept[i]) link_children(source_[i], places, objects_[places[i]]);
    }
    if (model_.package->is_partly_frozen) add_seal();
    for (size_t i = 0; i < source_.size(); ++i) {
      if (kept[i] && source_[i].kind == SavedObject::Kind::List) keep_length(source_[i], places[i]);
    }
    std::vector<Node*> captured = state_.finish();
    model_.package->written_objects = std::move(objects_);
    return captured;
  }

 private:
  bool is_under_signatures(int object) const {
    const int signatures = source_.front().child(kSignaturesAttribute);
    return signatures >= 0 && !source_[object].overloads.empty() &&
           std::ranges::count(source_[signatures].children, object, &SavedObject::Child::object) > 0;
  }

  /// A variable that was not frozen stays an attribute. In a list it would stand among gaps.
  void link_children(const SavedObject& source, const std::vector<int>& places, SavedObject& copy) {
    for (const auto& [name, child] : source.children) {
      int place = places[child];
      if (!source_[child].checkpoint_keys.empty() && source.kind != SavedObject::Kind::List) {
        place = state_.variable_with_key(source_[child].checkpoint_keys.front());
        if (place >= 0) objects_[place].encoding = source_[child].encoding;
        has_variable_attributes_ |= place >= 0;
      }
      if (place >= 0) copy.children.push_back({name, place});
    }
  }

  /// Python fills a list's gaps with None, but would not know of those at its end, and [-1] would be another item.
  void keep_length(const SavedObject& list, int place) {
    if (list.children.empty() || objects_[place].child(list.children.back().name) >= 0) return;
    objects_[place].children.push_back({list.children.back().name, static_cast<int>(objects_.size())});
    objects_.emplace_back();
  }

  /// The children that lead to the nearest variable of the source that the result lacks, by a private name if that can
  /// be done. Empty if there is none.
  std::vector<SavedObject::Child> path_to_lost_variable() const {
    std::deque<std::vector<SavedObject::Child>> paths{{{"", 0}}};
    std::vector<bool> seen(source_.size());
    for (; !paths.empty(); paths.pop_front()) {
      const std::vector<SavedObject::Child> path = paths.front();
      const SavedObject& object = source_[path.back().object];
      if (!object.checkpoint_keys.empty() && state_.variable_with_key(object.checkpoint_keys.front()) < 0)
        return {path.begin() + 1, path.end()};
      std::vector<SavedObject::Child> children = object.children;
      std::ranges::stable_partition(children, [](const auto& child) { return child.name.starts_with('_'); });
      for (const SavedObject::Child& child : children) {
        if (seen[child.object] || child.name.starts_with("_tfgraft")) continue;
        seen[child.object] = true;
        paths.emplace_back(path).push_back(child);
      }
    }
    return {};
  }

  void add_seal() {
    Package& package = *model_.package;
    const Tensor value = seal_of(package);
    const std::string key = fmt::format("{}{}{}", name_of_seal(package), kAttributeMarker, kVariableAttribute);
    package.checkpoint[key] = value;
    const int seal = static_cast<int>(objects_.size());
    objects_.push_back({.kind = SavedObject::Kind::Variable,
                        .name = "tfgraft_seal_that_fits_only_the_checkpoints_of_this_model",
                        .dtype = value.dtype(),
                        .shape = {value.dims()},
                        .checkpoint_keys = {key}});
    objects_.front().children.push_back({"_tfgraft_seal", seal});
    // A checkpoint of the original would fill the attributes and leave the frozen weights, which is neither model.
    // Putting the seal at the path of a frozen variable makes Python refuse that checkpoint.
    const auto path = has_variable_attributes_ ? path_to_lost_variable() : std::vector<SavedObject::Child>();
    int owner = 0;
    for (const SavedObject::Child& step : path) {
      if (objects_[owner].child(step.name) < 0) {
        const bool is_last = &step == &path.back();
        objects_[owner].children.push_back({step.name, is_last ? seal : static_cast<int>(objects_.size())});
        if (!is_last) objects_.push_back(empty_copy_of(source_[step.object]));
      }
      owner = objects_[owner].child(step.name);
    }
  }

  const Outline& outline_of(const Signature& entry_point) {
    if (!outlines_.contains(entry_point.name)) outlines_[entry_point.name] = outline_entry_point(model_, entry_point);
    return outlines_[entry_point.name];
  }

  /// Adds the overload's arguments, and returns them as the entry point takes them.
  static Values add_arguments(Function& wrapper, Overload& overload, const Signature& entry_point, bool is_signature) {
    std::map<std::string, Shape> shapes;
    for (const Port& port : entry_point.inputs) {
      for (const std::string& tensor : port.tensors) shapes[tensor] = port.shape;
    }
    std::erase_if(overload.arguments, [&](const Parameter& each) { return !shapes.contains(each.tensor); });
    std::map<std::string, Value> values;
    for (Parameter& argument : overload.arguments) {
      Node& node = wrapper.add_argument(fmt::format("input_{}", wrapper.arguments.size()), argument.dtype);
      node.attrs.set("_user_specified_name", argument.name);
      Value& value = values[argument.tensor] = node.output();
      const Shape& fixed = shapes[argument.tensor];
      if (is_signature) argument.shape = fixed;
      // Python lets through what the method was traced for, but --inputs has narrowed that since.
      if (argument.shape != fixed)
        value = GraphEditor(wrapper.body)
                    .add(node.name() + "/fixed", op::EnsureShape, {value}, {{"shape", fixed}})
                    .output();
    }
    Values operands;
    for (const Port& port : entry_point.inputs) {
      for (const std::string& tensor : port.tensors) operands.push_back(values.at(tensor));
    }
    return operands;
  }

  Overload wrap(Overload overload, bool is_signature) {
    const auto entry_point = std::ranges::find(model_.signatures, overload.entry_point, &Signature::name);
    if (entry_point == model_.signatures.end()) throw BadInput("the entry point '{}' is gone", overload.entry_point);
    const Outline& outline = outline_of(*entry_point);
    Function wrapper;
    wrapper.stateful = true;
    Values operands = add_arguments(wrapper, overload, *entry_point, is_signature);
    std::vector<Shape> shapes;
    for (const Parameter& argument : overload.arguments) shapes.push_back(argument.shape);
    for (const Node* captured : outline.captures) operands.push_back(add_capture(wrapper, *captured).output());
    shapes.resize(wrapper.arguments.size());
    wrapper.attrs.set("_input_shapes", shapes);

    std::vector<DType> dtypes;
    std::map<std::string, int> slots;
    for (const Port& port : entry_point->outputs) {
      for (const std::string& tensor : port.tensors) {
        slots[tensor] = static_cast<int>(dtypes.size());
        dtypes.push_back(model_.graph.find_value(tensor).dtype());
      }
    }
    GraphEditor editor(wrapper.body);
    Node& call = editor.add("call", op::StatefulPartitionedCall, operands,
                            {{"f", FunctionRef{outline.function}}, {"Tout", dtypes}});
    wrapper.body.add_control(call, *wrapper.effects);
    for (const Parameter& result : overload.results) {
      // Python infers no shape through a call.
      Node& shaped = editor.add("result", op::Identity, {call.output(slots.at(result.tensor))},
                                {{"_output_shapes", std::vector{result.shape}}});
      wrapper.add_result(fmt::format("output_{}", wrapper.results.size()), shaped.output());
    }
    overload.captures = state_.capture(outline.captures);
    overload.function = add_function_by_content(model_, "tfgraft_method", std::move(wrapper));
    return overload;
  }

  Model& model_;
  const SavedObjects& source_;
  SavedObjects objects_;
  StateObjects state_;
  std::map<std::string, Outline> outlines_;
  bool has_variable_attributes_ = false;
};

}  // namespace

std::vector<Node*> describe_objects(Model& model) {
  if (!model.package || model.package->objects.empty()) return {};
  if (!model.package->other_graphs.empty()) {
    drop_objects(model, "tf.saved_model.load reads no objects from a file with several meta graphs");
    return {};
  }
  try {
    return ObjectDescriber(model).run();
  } catch (const BadInput& error) {
    if (model.signatures.front().is_method) throw BadInput("the model's methods cannot be written: {}", error.what());
    drop_objects(model, error.what());
    return {};
  }
}

void keep_methods_in_functions_only(Model& model, const std::vector<Node*>& captured) {
  if (!model.package || model.package->written_objects.empty()) return;
  if (std::erase_if(model.signatures, [](const Signature& each) { return each.is_method; }) == 0) return;
  model.pin_interface();
  for (Node* node : captured) node->pinned = true;
  if (!model.package->save_tensor.empty()) model.graph.find_value(model.package->save_tensor).node->pinned = true;
  for (const ListedVariable& variable : model.package->variables)
    model.graph.find_value(variable.value).node->pinned = true;
  // A GraphDef with no nodes cannot be told from a missing one.
  if (std::ranges::none_of(model.graph.nodes(), &Node::pinned))
    GraphEditor(model.graph).add("NoOp", op::NoOp, {}).pinned = true;
  prune(model);
}

}  // namespace tfgraft
