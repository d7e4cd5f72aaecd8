// Opens a model's folder. Nothing in the index is trusted, so running it needs no further checks.
#include <algorithm>

#include "engine/plan/layout.h"
#include "engine/system/machine.h"
#include "engine/system/threads.h"
#include "program/checksum.h"
#include "program/stored_form.h"
#include "runtime/native/devices.h"
#include "runtime/native/program.h"
#include "runtime/standalone/model.h"

namespace tfgraft::standalone {
namespace {

namespace fs = std::filesystem;
using native::Code;
using native::CodedError;
using native::IndexedOp;
using native::require_well_formed;
using native::Type;

void naming_the_file(const fs::path& file, const auto& read) {
  try {
    read();
  } catch (const CodedError& error) {
    throw CodedError(error.code(), file.string() + ": " + error.what());
  } catch (const std::invalid_argument& error) {
    throw CodedError(Code::DataLoss, file.string() + ": " + error.what());
  }
}

void require_index_in(const fs::path& folder) {
  std::error_code unreadable;
  if (fs::exists(folder / native::kIndexFile, unreadable) || unreadable) return;
  if (!fs::exists(folder / native::kGraphFile, unreadable))
    throw CodedError(Code::NotFound, folder.string() + " is not the folder of a SavedModel");
  throw IndexIsOfNoUse(folder.string() + " needs TensorFlow, since it has no " + native::kIndexFile +
                       "; compile it with --for standalone");
}

/// TensorFlow leaves the index where it is when it saves another model into the folder. A folder may also have no
/// graph.
void require_same_graph(const fs::path& graph_file, int64_t checksum) {
  std::error_code unreadable;
  if (!fs::exists(graph_file, unreadable)) return;
  uint64_t own = 0;
  naming_the_file(graph_file, [&] { own = stored_form::checksum_after(0, native::MappedFile(graph_file).bytes()); });
  if (static_cast<int64_t>(own) == checksum) return;
  throw IndexIsOfNoUse(graph_file.string() + ": it has changed since the index was written; compile the model again");
}

const auto& item_at(const auto& items, int64_t position) {
  require_well_formed(position >= 0 && position < std::ssize(items));
  return items[position];
}

}  // namespace

native::ModelIndex read_index(const fs::path& folder) {
  require_index_in(folder);
  const fs::path file = folder / native::kIndexFile;
  native::ModelIndex index;
  naming_the_file(file, [&] { index = native::decode_index(native::MappedFile(file).bytes()); });
  require_same_graph(folder / native::kGraphFile, index.graph_checksum);
  return index;
}

Model::Model(const fs::path& folder, const Options& options) {
  // A bad setting in the environment throws here, where no file is blamed for it.
  const int threads = options.threads > 0 ? options.threads : native::thread_count();
  const std::optional<native::DeviceKind> device = options.device ? options.device : native::device_of_environment();
  native::this_machine();
  index_ = read_index(folder);
  const fs::path data_file = folder / native::kCheckpointDataFile;
  naming_the_file(data_file, [&] { map_blobs(data_file); });
  naming_the_file(folder / native::kIndexFile, [&] {
    for (const native::IndexedTensor& each : index_.constants) constants_.push_back(load_tensor(each));
    for (const native::IndexedTensor& each : index_.variables) variables_.push_back(load_tensor(each));
    for (const native::IndexedCluster& each : index_.clusters)
      runners_.push_back(load_cluster(each, {threads, device}));
    for (const EntryPoint& each : index_.entry_points) wirings_.push_back(wire(each));
  });
}

void Model::map_blobs(const fs::path& data_file) {
  for (const native::Blob& each : index_.blobs) {
    if (each.size == 0) {
      blobs_.emplace_back(each.bytes);
      continue;
    }
    if (!data_) data_.emplace(data_file);
    const auto available = std::ssize(data_->bytes());
    native::require(each.offset >= 0 && each.size > 0 && each.size <= available - std::min(each.offset, available),
                    "it is truncated, or is the checkpoint of another model");
    const std::string_view bytes = blobs_.emplace_back(data_->bytes().substr(each.offset, each.size));
    native::require(static_cast<int64_t>(stored_form::checksum_after(0, bytes)) == each.checksum,
                    "it does not match its checksum: it is damaged, or is the checkpoint of another model");
    native::release_if_mapped(bytes);
  }
}

std::string_view Model::blob(int64_t number) const { return item_at(blobs_, number); }

Model::Value Model::load_tensor(const native::IndexedTensor& tensor) const {
  const std::string_view bytes = blob(tensor.blob);
  const int64_t count = native::count_of(tensor.sizes);
  if (tensor.type == Type::String) {
    const auto texts = std::make_shared<std::vector<native::Text>>();
    for (const std::string_view each : stored_form::unpack(bytes)) texts->push_back(native::Text::of(each));
    require_well_formed(std::ssize(*texts) == count);
    return {{tensor.sizes, reinterpret_cast<char*>(texts->data())}, texts};
  }
  require_well_formed(std::ssize(bytes) == count * width_of(tensor.type) &&
                      reinterpret_cast<uintptr_t>(bytes.data()) % width_of(tensor.type) == 0);
  return {{tensor.sizes, const_cast<char*>(bytes.data())}};
}

std::unique_ptr<runtime::Runner> Model::load_cluster(const native::IndexedCluster& cluster,
                                                     const Options& options) const {
  std::vector<std::string_view> stored;
  for (const int64_t number : cluster.stored) stored.push_back(blob(number));
  const runtime::Batching batching{.input_axes = cluster.input_axes,
                                   .output_axes = cluster.output_axes,
                                   .batch_sizes = cluster.batch_sizes,
                                   .chunk_rows = cluster.chunk_rows,
                                   .one_core = cluster.one_core,
                                   .threads = options.threads};
  return native::make_runner(item_at(stored, stored_form::kProgramInput),
                             stored_form::locate_weights(cluster.weight_layout, stored), batching,
                             options.device.value_or(native::stored_device(cluster.device)));
}

Model::Wiring Model::wire(const EntryPoint& entry_point) const {
  Wiring wiring;
  std::vector<Type>& types = wiring.types;
  for (const native::IndexedPort& input : entry_point.inputs) {
    require_well_formed(input.size_names.empty() || (input.sizes && input.sizes->size() == input.size_names.size()));
    types.push_back(input.type);
  }
  std::vector<bool> is_from_cluster(types.size());
  for (const IndexedOp& op : entry_point.ops) {
    std::vector<Type> given;
    for (const int64_t input : op.inputs) given.push_back(item_at(types, input));
    if (op.kind == IndexedOp::Kind::Constant) {
      types.push_back(item_at(index_.constants, op.target).type);
    } else if (op.kind == IndexedOp::Kind::Cluster) {
      const runtime::Runner& runner = *item_at(runners_, op.target);
      require_well_formed(std::ranges::equal(runner.inputs(), given, {}, &runtime::TensorSpec::type));
      for (const runtime::TensorSpec& output : runner.outputs()) types.push_back(output.type.value());
    } else {
      const Type type = item_at(index_.variables, op.target).type;
      const bool is_read = op.kind == IndexedOp::Kind::Read;
      require_well_formed(type != Type::String && (is_read || given == std::vector{type}));
      if (is_read) types.push_back(type);
      wiring.uses_variables = true;
    }
    is_from_cluster.resize(types.size(), op.kind == IndexedOp::Kind::Cluster);
  }
  wiring.outputs.assign(types.size(), -1);
  for (int i = 0; i < std::ssize(entry_point.outputs); ++i) {
    const native::IndexedPort& output = entry_point.outputs[i];
    require_well_formed(item_at(types, output.value) == output.type);
    if (is_from_cluster[output.value]) wiring.outputs[output.value] = i;
  }
  return wiring;
}

}  // namespace tfgraft::standalone
