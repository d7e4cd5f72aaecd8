#include "tfgraft/formats/model_file.h"

#include <absl/strings/str_join.h>
#include <fnmatch.h>

#include <algorithm>
#include <fstream>

#include "program/model_index.h"
#include "schema.pb.h"
#include "tfgraft/formats/checkpoint.h"
#include "tfgraft/formats/fingerprint.h"
#include "tfgraft/formats/meta_graph.h"
#include "tfgraft/formats/object_graph.h"
#include "tfgraft/formats/saved_objects.h"
#include "tfgraft/formats/warm_up.h"
#include "tfgraft/formats/wire.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"

namespace tfgraft {
namespace {

constexpr std::array kAssetFolders{"assets", "assets.extra"};

template <class Read>
auto naming_the_file(const fs::path& path, Read&& read) {
  try {
    return read();
  } catch (const BadInput& error) {
    throw BadInput("{}: {}", path.string(), error.what());
  }
}

fs::path graph_file_in(const fs::path& folder) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  return {};
}

[[noreturn]] void reject_folder(const fs::path& folder) {
  std::set<fs::path> models;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory() && !graph_file_in(entry.path()).empty()) models.insert(entry.path());
  }
  throw BadInput("{} is not a SavedModel: it has no saved_model.pb{}", folder.string(),
                 models.empty() ? "" : fmt::format("; give a folder inside it, such as {}", models.rbegin()->string()));
}

size_t choose_meta_graph(const std::vector<std::string_view>& graphs, const std::vector<std::string>& asked) {
  if (graphs.empty()) throw BadInput("it holds no meta graph; if it is a frozen GraphDef, give it another name");
  if (graphs.size() == 1 && asked.empty()) return 0;
  const std::vector<std::string> wanted = asked.empty() ? std::vector<std::string>{"serve"} : asked;
  std::vector<std::string> available;
  for (size_t i = 0; i < graphs.size(); ++i) {
    const std::vector<std::string> tags = tags_of_meta_graph(graphs[i]);
    if (std::ranges::is_permutation(tags, wanted)) return i;
    available.push_back(absl::StrJoin(tags, ","));
  }
  throw BadInput("no meta graph is tagged '{}'; give --tags with one of: {}", absl::StrJoin(wanted, ","),
                 absl::StrJoin(available, "; "));
}

void attach_checkpoint(Package& package, const fs::path& prefix) {
  if (package.restore_op.empty() && package.other_graphs.empty()) return;
  if (fs::exists(prefix.string() + ".index")) {
    package.checkpoint = read_checkpoint(prefix);
  } else if (fs::is_regular_file(prefix)) {
    throw BadInput("{} is a checkpoint in TensorFlow 0.x's format; restore it and save it again with a later release",
                   prefix.string());
  }
}

/// Assets are copied into the result, so a link must not bring in a file from elsewhere. A download cache links every
/// file to one store, so the folder that really holds the graph counts as the model's too.
void require_no_links_out(const fs::path& folder, const fs::path& graph_file) {
  for (const char* name : kAssetFolders) {
    if (!fs::is_directory(folder / name)) continue;
    for (const auto& entry : fs::recursive_directory_iterator(folder / name)) {
      if (!lies_in(entry.path(), folder) && !lies_in(entry.path(), fs::canonical(graph_file).parent_path()))
        throw BadInput("the asset {} is a link that leads out of the model's folder; put a copy in its place",
                       entry.path().string());
    }
  }
}

/// A Session ignores the objects, so a fault in them is no reason to refuse the model.
void attach_objects(Model& model, std::string_view meta_graph, const Warn& warn) {
  const std::string object_graph = object_graph_of(meta_graph);
  if (object_graph.empty()) return;
  try {
    model.package->objects = decode_objects(object_graph, meta_graph, *model.package);
  } catch (const BadInput& error) {
    warn(fmt::format("the object graph cannot be read, so the model's methods are left out: {}", error.what()));
  }
  bind_through_object_graph(model);
}

Model read_saved_model(const fs::path& folder, const ReadOptions& options) {
  const fs::path file = graph_file_in(folder);
  if (file.empty()) reject_folder(folder);
  std::string encoded;
  std::string_view meta_graph;
  Model model = naming_the_file(file, [&] {
    encoded = read_encoded(file, proto::SavedModel());
    std::vector<std::string_view> graphs = split_field(encoded, proto::SavedModel::kMetaGraphsFieldNumber).fields;
    const size_t chosen = choose_meta_graph(graphs, options.tags);
    Model decoded = decode_meta_graph(graphs[chosen], options);
    meta_graph = graphs[chosen];
    graphs.erase(graphs.begin() + static_cast<std::ptrdiff_t>(chosen));
    decoded.package->other_graphs.assign(graphs.begin(), graphs.end());
    return decoded;
  });
  Package& package = *model.package;
  package.folder = folder;
  require_no_links_out(folder, file);
  attach_checkpoint(package, folder / "variables/variables");
  naming_the_file(file, [&] { attach_objects(model, meta_graph, options.warn); });
  for (const Asset& asset : package.assets) {
    if (!fs::exists(folder / "assets" / asset.file))
      options.warn(fmt::format("the asset {} is missing", (folder / "assets" / asset.file).string()));
  }
  return model;
}

/// Copies contents only: a read-only source must not make a result that cannot be replaced or deleted.
void copy_tree(const fs::path& from, const fs::path& to) {
  if (!fs::is_directory(from)) return;
  fs::create_directories(to);
  for (const auto& entry : fs::recursive_directory_iterator(from)) {
    const fs::path target = to / entry.path().lexically_relative(from);
    if (entry.is_directory()) {
      fs::create_directories(target);
    } else if (entry.is_regular_file()) {
      fs::copy_file(entry.path(), target);
      fs::permissions(target, fs::perms::owner_write, fs::perm_options::add);
    }
  }
}

void write_saved_model(const Model& model, const fs::path& folder) {
  const Package& package = *model.package;
  proto::SavedModel header;
  header.set_saved_model_schema_version(1);
  std::string encoded = header.SerializeAsString();
  append_field(encoded, proto::SavedModel::kMetaGraphsFieldNumber, encode_meta_graph(model));
  for (const std::string& other : package.other_graphs)
    append_field(encoded, proto::SavedModel::kMetaGraphsFieldNumber, other);
  fs::create_directories(folder / "variables");
  write_file(folder / "saved_model.pb", encoded);
  Checkpoint checkpoint = package.checkpoint;
  if (!package.written_objects.empty()) checkpoint[kCheckpointObjectsKey] = encode_checkpoint_objects(package);
  std::string index;
  if (!checkpoint.empty() || !package.restore_op.empty()) {
    write_checkpoint(folder / "variables/variables", checkpoint);
    index = read_file(folder / "variables/variables.index");
  }
  write_file(folder / "fingerprint.pb", encode_fingerprint(encoded, index));
  if (package.folder.empty()) return;
  for (const char* name : kAssetFolders) copy_tree(package.folder / name, folder / name);
  if (package.interface_changed) fs::remove(folder / kWarmUpFile);
  // The source's index describes the source's checkpoint.
  fs::remove(folder / native::kIndexFile);
}

bool have_equal_bytes(const fs::path& first, const fs::path& second) {
  if (!fs::is_regular_file(first) || !fs::is_regular_file(second)) return false;
  std::ifstream one(first, std::ios::binary);
  std::ifstream other(second, std::ios::binary);
  return std::equal(std::istreambuf_iterator(one), {}, std::istreambuf_iterator(other), {});
}

std::set<fs::path> assets_listed_in(const fs::path& folder) try {
  std::set<fs::path> names;
  const Model model = read_saved_model(folder, {.warn = [](const std::string&) {}});
  for (const Asset& asset : model.package->assets) names.insert(fs::path("assets") / asset.file);
  return names;
} catch (const BadInput&) {
  return {};
}

}  // namespace

bool is_keras_file(const fs::path& path) {
  const std::string extension = lowercase_extension(path);
  return (extension == ".keras" || extension == ".h5" || extension == ".hdf5") && fs::is_regular_file(path);
}

bool SavedModelParts::operator()(const fs::path& name) {
  constexpr std::array kParts{"saved_model.pb",
                              "saved_model.pbtxt",
                              "fingerprint.pb",
                              "keras_metadata.pb",
                              native::kIndexFile,
                              "debug/saved_model_debug_info.pb",
                              "variables/variables.index",
                              "variables/variables.data-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]"};
  if (graph_file_in(folder).empty()) return false;
  if (std::ranges::any_of(kParts, [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; }))
    return true;
  if (std::ranges::count(kAssetFolders, name.begin()->string()) == 0) return false;
  if (!source.empty() && have_equal_bytes(folder / name, whole_model(source) / name)) return true;
  if (name == kWarmUpFile) return has_our_warm_up_requests(folder);
  if (!listed_assets) listed_assets = assets_listed_in(folder);
  return listed_assets->contains(name);
}

Model read_model(const fs::path& path, const ReadOptions& options) {
  if (!fs::exists(path)) throw BadInput("{} does not exist", path.string());
  if (fs::is_directory(path)) return read_saved_model(path, options);
  const std::string extension = lowercase_extension(path);
  if (path.stem() == "saved_model") return read_saved_model(fs::absolute(path).parent_path(), options);
  if (extension != ".meta") {
    return naming_the_file(path, [&] { return decode_graph_def(read_encoded(path, proto::GraphDef()), options); });
  }
  Model model = naming_the_file(
      path, [&] { return decode_meta_graph(read_binary_or_text(path, proto::MetaGraphDef()), options); });
  if (model.package->tags.empty()) model.package->tags = {"serve"};
  attach_checkpoint(*model.package, fs::path(path).replace_extension());
  return model;
}

fs::path whole_model(const fs::path& path) {
  return path.stem() == "saved_model" && fs::is_regular_file(path) ? fs::absolute(path).parent_path() : path;
}

std::vector<fs::path> files_of_model(const fs::path& path) {
  std::vector<fs::path> files{whole_model(path)};
  if (lowercase_extension(path) != ".meta" || !fs::is_regular_file(path)) return files;
  for (const auto& entry : fs::directory_iterator(fs::absolute(path).parent_path())) {
    const std::string extension = entry.path().extension();
    if (entry.path().stem() == path.stem() && (extension == ".index" || extension.starts_with(".data-")))
      files.push_back(entry.path());
  }
  return files;
}

void write_model(const Model& model, const fs::path& path) {
  if (model.package) return write_saved_model(model, path);
  const std::string encoded = encode_graph_def(model);
  if (is_text_path(path)) return write_file(path, to_text(encoded, proto::GraphDef()));
  write_file(path, encoded);
}

}  // namespace tfgraft
