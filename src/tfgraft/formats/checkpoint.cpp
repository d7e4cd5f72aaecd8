#include "tfgraft/formats/checkpoint.h"

#include <google/protobuf/io/coded_stream.h>
#include <leveldb/env.h>
#include <leveldb/table.h>
#include <leveldb/table_builder.h>

#include <array>
#include <bit>
#include <fstream>

#include "program/stored_form.h"
#include "tfgraft/formats/attr_codec.h"
#include "tfgraft/formats/checksum.h"
#include "tfgraft/formats/wire.h"
#include "tfgraft/ops/kernels.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"

namespace tfgraft {
namespace {

fs::path shard_path(const fs::path& prefix, int shard, int shards) {
  return fmt::format("{}.data-{:05}-of-{:05}", prefix.string(), shard, shards);
}

/// The order-preserving code in which a slice's key spells its bounds: n leading ones announce n bytes.
void append_signed(std::string& key, int64_t number) {
  const int length = (static_cast<int>(std::bit_width(static_cast<uint64_t>(number < 0 ? ~number : number))) / 7) + 1;
  if (length > 8) throw BadInput("a slice is out of range");
  const uint64_t coded = static_cast<uint64_t>(number) ^ (((uint64_t{1} << length) - 1) << (7 * length));
  for (int byte = length - 1; byte >= 0; --byte) key += static_cast<char>(coded >> (8 * byte));
}

std::string slice_key(const std::string& name, const proto::BundleEntry::Slice& slice) {
  std::string key = '\0' + name + std::string("\0\1", 2);
  key += slice.extent_size() == 0 ? std::string(1, '\0') : std::string{'\1', static_cast<char>(slice.extent_size())};
  for (const auto& extent : slice.extent()) {
    append_signed(key, extent.start());
    append_signed(key, extent.has_length() ? extent.length() : -1);
  }
  return key;
}

/// The footer has no checksum, and LevelDB allocates whatever sizes it claims.
void check_footer(const fs::path& path) {
  constexpr int kFooterBytes = 48;
  constexpr int kOffsetsAndSizes = 4;
  std::array<uint8_t, kFooterBytes> footer{};
  std::ifstream(path, std::ios::binary)
      .seekg(-kFooterBytes, std::ios::end)
      .read(reinterpret_cast<char*>(footer.data()), kFooterBytes);
  google::protobuf::io::CodedInputStream input(footer.data(), kFooterBytes);
  for (int i = 0; i < kOffsetsAndSizes; ++i) {
    if (uint64_t number = 0; !input.ReadVarint64(&number) || number > fs::file_size(path))
      throw BadInput("the checkpoint index {} is truncated or damaged", path.string());
  }
}

std::map<std::string, std::string> read_index(const fs::path& path) {
  const auto check = [&](const leveldb::Status& status) {
    if (!status.ok()) throw BadInput("cannot read the checkpoint index {}: {}", path.string(), status.ToString());
  };
  leveldb::RandomAccessFile* opened_file = nullptr;
  check(leveldb::Env::Default()->NewRandomAccessFile(path, &opened_file));
  const std::unique_ptr<leveldb::RandomAccessFile> file(opened_file);
  check_footer(path);
  leveldb::Options options;
  options.paranoid_checks = true;
  leveldb::Table* opened_table = nullptr;
  check(leveldb::Table::Open(options, file.get(), fs::file_size(path), &opened_table));
  const std::unique_ptr<leveldb::Table> table(opened_table);
  leveldb::ReadOptions read_options;
  read_options.verify_checksums = true;
  const std::unique_ptr<leveldb::Iterator> row(table->NewIterator(read_options));
  std::map<std::string, std::string> index;
  for (row->SeekToFirst(); row->Valid(); row->Next()) index.emplace(row->key().ToString(), row->value().ToString());
  check(row->status());
  return index;
}

/// Where one stored tensor, or one slice, lies.
struct Extent {
  std::string name;
  fs::path shard;
  proto::BundleEntry entry;

  std::string read() const {
    std::string bytes(entry.size(), '\0');
    if (!std::ifstream(shard, std::ios::binary).seekg(entry.offset()).read(bytes.data(), entry.size()))
      reject("cannot be read");
    return bytes;
  }
  void check(const Checksum& checksum) const {
    if (checksum.masked() != entry.crc32c()) reject("fails its checksum");
  }
  [[noreturn]] void reject(std::string_view problem) const {
    throw BadInput("{}: tensor '{}' {}", shard.string(), name, problem);
  }
};

/// Strings are stored as their lengths, a checksum of the lengths, and then their bytes.
std::vector<std::string> read_strings(const Extent& extent, int64_t count) {
  const std::string bytes = extent.read();
  if (count > std::ssize(bytes) || bytes.size() > std::numeric_limits<int>::max()) extent.reject("is malformed");
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  std::vector<int> lengths(count);
  Checksum checksum;
  for (int& length : lengths) {
    if (!input.ReadVarintSizeAsInt(&length)) extent.reject("is malformed");
    checksum.add(raw(length));
  }
  extent.check(checksum.add(std::string_view(bytes).substr(input.CurrentPosition())));
  input.Skip(sizeof(uint32_t));
  std::vector<std::string> strings;
  for (const int length : lengths) {
    if (!input.ReadString(&strings.emplace_back(), length)) extent.reject("is malformed");
  }
  return strings;
}

Tensor read_whole(const Extent& extent) {
  const DType dtype = decode(extent.entry.dtype());
  const Ints dims = decode(extent.entry.shape()).dims.value_or(Ints());
  const auto count = checked_product(dims);
  if (!count) extent.reject("has an impossible shape");
  if (dtype == DType::String) return Tensor::from_strings(dims, read_strings(extent, *count));
  if (byte_width(dtype) == 0) return Tensor::opaque(dtype, dims, raw(extent.entry.crc32c()) + extent.read());
  if (std::cmp_not_equal(*count * byte_width(dtype), extent.entry.size()))
    extent.reject("is not the size that its shape needs");
  return Tensor::lazy(dtype, dims, [extent] {
    std::string bytes = extent.read();
    extent.check(Checksum().add(bytes));
    return bytes;
  });
}

Tensor join_slices(const std::string& name, const proto::BundleEntry& whole, std::vector<Extent> parts) {
  const DType dtype = decode(whole.dtype());
  const Ints dims = decode(whole.shape()).dims.value_or(Ints());
  const auto width = static_cast<int64_t>(byte_width(dtype));
  int64_t covered = 0;
  for (int i = 0; const Extent& part : parts) {
    const Tensor slice = read_whole(part);
    const auto& bounds = whole.slices(i++).extent();
    bool fits =
        width > 0 && slice.dtype() == dtype && slice.rank() == std::ssize(dims) && bounds.size() == slice.rank();
    for (int axis = 0; fits && axis < slice.rank(); ++axis) {
      fits = bounds[axis].start() >= 0 && bounds[axis].start() <= dims[axis] - slice.dims()[axis];
    }
    if (!fits) part.reject("has a slice that does not fit it");
    covered += slice.size();
  }
  if (covered != checked_product(dims))
    throw BadInput("the slices of tensor '{}' in the checkpoint do not cover it", name);
  return Tensor::lazy(dtype, dims, [=, parts = std::move(parts)] {
    std::string bytes(covered * width, '\0');
    const Ints strides = strides_of(dims);
    for (int i = 0; const Extent& part : parts) {
      const Tensor slice = read_whole(part);
      const auto& bounds = whole.slices(i++).extent();
      const Ints slice_strides = strides_of(slice.dims());
      const int64_t row = dims.empty() ? 1 : slice.dims().back();
      for (int64_t from = 0; from < slice.size(); from += row) {
        int64_t to = 0;
        for (int axis = 0; axis < slice.rank(); ++axis) {
          to += (bounds[axis].start() + (from / slice_strides[axis] % slice.dims()[axis])) * strides[axis];
        }
        slice.bytes().copy(bytes.data() + (to * width), row * width, from * width);
      }
    }
    return bytes;
  });
}

/// Returns the checksum.
uint32_t write_tensor(std::ostream& shard, const Tensor& tensor) {
  if (tensor.is_opaque()) {
    uint32_t checksum = 0;
    tensor.stored().copy(reinterpret_cast<char*>(&checksum), sizeof checksum);
    shard << tensor.stored().substr(sizeof checksum);
    return checksum;
  }
  Checksum checksum;
  const auto put = [&](std::string_view bytes) {
    checksum.add(bytes);
    shard << bytes;
  };
  if (tensor.dtype() != DType::String) {
    put(tensor.bytes());
    return checksum.masked();
  }
  for (int64_t i = 0; i < tensor.size(); ++i) {
    std::array<uint8_t, 5> varint{};
    const uint32_t length = tensor.string_at(i).size();
    const uint8_t* end = google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(length, varint.data());
    shard.write(reinterpret_cast<const char*>(varint.data()), end - varint.data());
    checksum.add(raw(length));
  }
  put(raw(checksum.masked()));
  for (int64_t i = 0; i < tensor.size(); ++i) put(tensor.string_at(i));
  return checksum.masked();
}

}  // namespace

Checkpoint read_checkpoint(const fs::path& prefix) {
  const fs::path index_path = prefix.string() + ".index";
  auto index = read_index(index_path);
  const auto header = parse<proto::BundleHeader>(index[""]);
  if (header.endianness() != 0) throw BadInput("{} is a big-endian checkpoint", index_path.string());
  const auto locate = [&](const std::string& name, const std::string& key) {
    if (!index.contains(key)) throw BadInput("{}: a slice of tensor '{}' is missing", index_path.string(), name);
    Extent extent{.name = name, .entry = parse<proto::BundleEntry>(index.at(key))};
    extent.shard = shard_path(prefix, extent.entry.shard_id(), header.num_shards());
    if (!fs::exists(extent.shard)) throw BadInput("the checkpoint shard {} is missing", extent.shard.string());
    const auto available = static_cast<int64_t>(fs::file_size(extent.shard));
    if (extent.entry.offset() < 0 || extent.entry.size() < 0 ||
        extent.entry.size() > available - extent.entry.offset()) {
      extent.reject("lies past the end of the file, which is truncated");
    }
    return extent;
  };
  Checkpoint checkpoint;
  for (const auto& [name, encoded] : index) {
    if (name.empty() || name.front() == '\0') continue;
    const auto entry = parse<proto::BundleEntry>(encoded);
    std::vector<Extent> parts;
    for (const auto& slice : entry.slices()) parts.push_back(locate(name, slice_key(name, slice)));
    checkpoint[name] = parts.empty() ? read_whole(locate(name, name)) : join_slices(name, entry, std::move(parts));
  }
  return checkpoint;
}

std::map<std::string, int64_t> offsets_in_checkpoint(const fs::path& prefix) {
  std::map<std::string, int64_t> offsets;
  for (const auto& [name, encoded] : read_index(prefix.string() + ".index")) {
    if (!name.empty()) offsets[name] = parse<proto::BundleEntry>(encoded).offset();
  }
  return offsets;
}

void write_checkpoint(const fs::path& prefix, const Checkpoint& checkpoint) {
  const auto check = [&](const leveldb::Status& status) {
    if (!status.ok()) throw BadInput("cannot write the checkpoint index: {}", status.ToString());
  };
  leveldb::WritableFile* opened = nullptr;
  check(leveldb::Env::Default()->NewWritableFile(prefix.string() + ".index", &opened));
  const std::unique_ptr<leveldb::WritableFile> index_file(opened);

  std::map<std::string, std::string> index;
  proto::BundleHeader header;
  header.set_num_shards(1);
  header.mutable_version()->set_producer(1);
  index[""] = header.SerializeAsString();
  std::ofstream shard(shard_path(prefix, 0, 1), std::ios::binary);
  for (const auto& [name, tensor] : checkpoint) {
    proto::BundleEntry entry;
    entry.set_dtype(encode(tensor.dtype()));
    encode(Shape{tensor.dims()}, *entry.mutable_shape());
    entry.set_offset(stored_form::aligned(shard.tellp()));
    shard << std::string(shard ? entry.offset() - shard.tellp() : 0, '\0');
    entry.set_crc32c(write_tensor(shard, tensor));
    entry.set_size(static_cast<int64_t>(shard.tellp()) - entry.offset());
    index[name] = entry.SerializeAsString();
  }
  shard.close();
  if (!shard) throw BadInput("cannot write {}: {}", shard_path(prefix, 0, 1).string(), std::strerror(errno));

  leveldb::Options options;
  options.compression = leveldb::kNoCompression;
  leveldb::TableBuilder table(options, index_file.get());
  for (const auto& [key, value] : index) table.Add(key, value);
  check(table.Finish());
  check(index_file->Close());
}

}  // namespace tfgraft
