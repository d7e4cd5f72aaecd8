// The file is a mark, the format version, the fields below in their order, and a checksum of all that.
#include "program/model_index.h"

#include "program/byte_stream.h"
#include "program/checksum.h"
#include "program/errors.h"
#include "program/stored_form.h"

namespace tfgraft::native {
namespace {

constexpr std::string_view kIndexMark = "tfgraft index";

auto members(Blob& each) { return std::tie(each.offset, each.size, each.checksum, each.bytes); }
auto members(IndexedTensor& each) { return std::tie(each.type, each.sizes, each.blob); }
auto members(IndexedCluster& each) {
  return std::tie(each.stored, each.weight_layout, each.input_axes, each.output_axes, each.batch_sizes, each.chunk_rows,
                  each.one_core, each.device);
}
auto members(IndexedOp& each) { return std::tie(each.kind, each.target, each.inputs); }
auto members(IndexedPort& each) { return std::tie(each.key, each.type, each.sizes, each.size_names, each.value); }
auto members(EntryPoint& each) { return std::tie(each.name, each.method, each.inputs, each.outputs, each.ops); }
auto members(ModelIndex& each) {
  return std::tie(each.blobs, each.constants, each.variables, each.clusters, each.entry_points, each.graph_checksum);
}

struct IndexWriter : ByteWriter {
  void write(std::string& value) { text(value); }
  void write(std::optional<Sizes>& sizes) {
    number(sizes ? 1 : 0);
    if (sizes) write(*sizes);
  }
  template <class Item>
  void write(std::vector<Item>& items) {
    number(std::ssize(items));
    for (Item& item : items) write(item);
  }
  template <class Value>
  void write(Value& value) {
    if constexpr (std::is_class_v<Value>) {
      std::apply([this](auto&... member) { (this->write(member), ...); }, members(value));
    } else {
      number(static_cast<int64_t>(value));
    }
  }
};

struct IndexReader : ByteReader {
  using ByteReader::ByteReader;

  void read(int64_t& value) { value = number(); }
  void read(bool& value) { value = below(2) == 1; }
  void read(Type& type) { type = up_to(kLastType); }
  void read(IndexedOp::Kind& kind) { kind = up_to(IndexedOp::Kind::AssignSub); }
  void read(std::string& value) { value = text(); }
  void read(std::optional<Sizes>& sizes) {
    if (below(2) == 1) read(sizes.emplace());
  }
  template <class Item>
  void read(std::vector<Item>& items) {
    for (int64_t i = length(); i > 0; --i) read(items.emplace_back());
  }
  template <class Record>
  void read(Record& record) {
    std::apply([this](auto&... member) { (this->read(member), ...); }, members(record));
  }
};

}  // namespace

std::string encode_index(ModelIndex index) {
  IndexWriter writer;
  writer.text(kIndexMark);
  writer.number(stored_form::kVersion);
  writer.write(index);
  const std::string content = writer.take();
  ByteWriter checksum;
  checksum.number(static_cast<int64_t>(stored_form::checksum_after(0, content)));
  return content + checksum.take();
}

ModelIndex decode_index(std::string_view bytes) try {
  const std::string_view content = bytes.substr(0, bytes.size() - std::min(bytes.size(), sizeof(int64_t)));
  require_well_formed(ByteReader(bytes.substr(content.size())).number() ==
                      static_cast<int64_t>(stored_form::checksum_after(0, content)));
  IndexReader reader(content);
  require_well_formed(reader.text() == kIndexMark);
  if (const int64_t version = reader.number(); version > stored_form::kVersion)
    throw CodedError(Code::FailedPrecondition, stored_form::later_version_complaint(version));
  ModelIndex index;
  reader.read(index);
  require_well_formed(reader.is_at_end());
  return index;
} catch (const std::invalid_argument&) {
  throw CodedError(Code::DataLoss, "it is truncated or damaged");
}

}  // namespace tfgraft::native
