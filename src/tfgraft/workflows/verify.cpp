#include <algorithm>

#include "tfgraft/check/divergence.h"
#include "tfgraft/check/method_calls.h"
#include "tfgraft/formats/model_file.h"
#include "tfgraft/support/error.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

void require_same_ports(const std::string& signature, const std::vector<Port>& original,
                        const std::vector<Port>& rewritten) {
  const auto same = [](const Port& a, const Port& b) {
    return a.key == b.key && a.dtype == b.dtype && a.tensors.size() == b.tensors.size();
  };
  const auto [own, other] = std::ranges::mismatch(original, rewritten, same);
  if (own == original.end() && other == rewritten.end()) return;
  throw Failure("signature '{}' differs between the models at '{}'", signature,
                own != original.end() ? own->key : other->key);
}

/// The overload of the rewritten model that has the same path and arguments; null if there is none.
const Overload* counterpart_of(const Overload& overload, const MethodPath& path, const Model& rewritten) {
  if (!rewritten.package || rewritten.package->objects.empty()) return nullptr;
  const SavedObjects& objects = rewritten.package->objects;
  int object = 0;
  for (const std::string& name : path.names) object = object < 0 ? object : objects[object].child(name);
  if (object < 0) return nullptr;
  const auto found =
      std::ranges::find(objects[object].overloads, overload.argument_structure, &Overload::argument_structure);
  return found == objects[object].overloads.end() ? nullptr : &*found;
}

/// How to call the original's methods in the rewritten model. Those that it lacks are taken out of the source.
std::vector<MethodCall> match_methods(Source& source, const Model& rewritten, const Console& console) {
  if (!source.model.package) return {};
  SavedObjects objects = source.model.package->objects;
  for (const MethodPath& path : methods_of(objects)) {
    bool is_lacking = false;
    for (Overload& overload : objects[path.method].overloads) {
      const Overload* other = counterpart_of(overload, path, rewritten);
      if (other && !path.is_signature()) {
        overload.position = other->position;
      } else {
        overload.entry_point.clear();
        is_lacking = !path.is_signature();
      }
    }
    if (is_lacking)
      console.warn(fmt::format("the rewritten model lacks the method '{}', or an overload of it", path.text()));
  }
  const std::vector<MethodCall> calls = calls_of(objects);
  std::erase_if(source.model.signatures, [&](const Signature& each) {
    return each.is_method && std::ranges::count(calls, each.name, &MethodCall::entry_point) == 0;
  });
  if (source.model.signatures.empty()) throw Failure("the rewritten model has none of the original's methods");
  // The saved objects name entry points that may be gone now.
  source.model.package->objects.clear();
  source.model.pin_interface();
  return calls;
}

/// A method's tensors are the original's, but a signature's are the rewritten model's own.
void rename_tensors(const Signature& from, const Signature& to, std::vector<MethodCall>& calls) {
  for (MethodCall& call : calls) {
    if (call.entry_point != from.name) continue;
    for (const auto& [ports, tensors] :
         {std::pair{&Signature::inputs, &call.inputs}, {&Signature::outputs, &call.outputs}}) {
      std::map<std::string, std::string> names;
      for (size_t i = 0; i < (from.*ports).size(); ++i) {
        for (size_t part = 0; const std::string& name : (from.*ports)[i].tensors)
          names[name] = (to.*ports)[i].tensors[part++];
      }
      for (std::string& tensor : *tensors) tensor = names.at(tensor);
    }
  }
}

/// Two SavedModels are called by their keys. Otherwise both are called by the original's tensor names.
Callable callable_like(const Source& source, const Model& rewritten, std::vector<MethodCall> calls,
                       const VerifyOptions& options) {
  Callable callable{
      .file = {fs::absolute(rewritten.package && !rewritten.package->folder.empty() ? rewritten.package->folder
                                                                                    : options.rewritten)},
      .signatures = source.model.signatures};
  callable.file.target = target_of(options.server);
  if (rewritten.package) callable.file.tags = rewritten.package->tags;
  callable.file.methods = calls_for_methods(calls, callable.signatures);
  if (rewritten.signatures.empty() || !fs::is_directory(source.original.file.path)) return callable;
  for (Signature& signature : callable.signatures) {
    if (signature.is_method) continue;
    const Signature& other = signature_named(rewritten.signatures, signature.name);
    require_same_ports(signature.name, signature.inputs, other.inputs);
    require_same_ports(signature.name, signature.outputs, other.outputs);
    rename_tensors(signature, other, calls);
    signature = other;
  }
  callable.python_calls = std::move(calls);
  callable.has_signature_defs = callable.file.target.empty();
  callable.file.as_object = callable.has_signature_defs && rewritten.package->needs_object_graph;
  return callable;
}

}  // namespace

Report verify(const VerifyOptions& options, const Console& console) {
  if (options.standalone && !fs::exists(whole_model(options.rewritten) / native::kIndexFile))
    throw BadInput("--standalone: {} needs TensorFlow; compile it with --for standalone", options.rewritten.string());
  CheckOptions check = options.check;
  // The samples are what the user asks about, so nothing stands in for them.
  check.insists |= !check.samples.empty();
  Checker checker(std::move(check));
  SourceOptions original = options.original;
  if (!target_of(options.server).empty()) original.interface.no_methods_because = "a server has no methods";
  Source source = load_source(original, console);
  Model rewritten =
      read_any_model(options.rewritten, {options.original.skip_invalid_edges, options.original.tags, console.warn});
  std::vector<MethodCall> calls = match_methods(source, rewritten, console);
  Callable callable = callable_like(source, rewritten, std::move(calls), options);
  prepare_checker(checker, source, console);
  console.progress("running the rewritten model");
  const Verdict verdict =
      options.standalone ? checker.judge_standalone(callable, /*wholly=*/true) : checker.judge_result(callable);
  Report report{{"command", "verify"}, {"check", describe(verdict)}};
  if (verdict.status != Verdict::Status::Failed || !verdict.ran) return report;

  const Example& example = checker.usable_examples().at(verdict.example);
  // The rewritten model has a method's nodes only inside a function.
  if (signature_named(callable.signatures, example.signature).is_method) return report;
  std::erase_if(callable.signatures, [](const Signature& each) { return each.is_method; });

  console.progress("looking for the first tensor that differs");
  inline_and_freeze(source.model);
  inline_and_freeze(rewritten, callable.signatures);
  if (const auto first = first_divergence(source.model, rewritten, example, verdict.bound, options.check.setup,
                                          checker.tensorflow())) {
    report["check"]["first_difference"] = {
        {"tensor", first->tensor}, {"op", first->op}, {"error", first->error}, {"after", first->after}};
  }
  return report;
}

}  // namespace tfgraft
