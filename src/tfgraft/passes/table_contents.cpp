#include "tfgraft/passes/table_contents.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "program/checksum.h"

namespace tfgraft {
namespace {

// An initializer's index of a column may also be one of these.
constexpr int64_t kLineNumber = -1;
constexpr int64_t kWholeLine = -2;

/// TensorFlow drops every carriage return.
std::vector<std::string> lines_of_vocabulary(std::string file) {
  std::erase(file, '\r');
  std::vector<std::string> lines = absl::StrSplit(file, '\n');
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

template <class Number>
Tensor parsed_column(const std::vector<std::string>& fields) {
  bool are_numbers = true;
  const Tensor numbers = Tensor::build<Number>({std::ssize(fields)}, [&](std::span<Number> out) {
    for (size_t i = 0; i < fields.size(); ++i) {
      const char* end = fields[i].data() + fields[i].size();
      const std::from_chars_result result = std::from_chars(fields[i].data(), end, out[i]);
      are_numbers &= result.ec == std::errc() && result.ptr == end;
    }
  });
  return are_numbers ? numbers : Tensor();
}

Tensor column_of_lines(std::vector<std::string> lines, int64_t index, char delimiter, int64_t offset, DType type) {
  const int64_t count = std::ssize(lines);
  if (index == kLineNumber) {
    if (type != DType::I64) return {};
    return Tensor::build<int64_t>({count}, [&](std::span<int64_t> out) { std::iota(out.begin(), out.end(), offset); });
  }
  if (index != kWholeLine) {
    for (std::string& line : lines) {
      std::vector<std::string> fields = absl::StrSplit(line, delimiter);
      if (index < 0 || index >= std::ssize(fields)) return {};
      line = std::move(fields[index]);
    }
  }
  if (type == DType::String) return Tensor::from_strings({count}, std::move(lines));
  // TensorFlow adds the offset to an int32 that it reads, and not to an int64.
  if (type == DType::I32 && offset == 0) return parsed_column<int32_t>(lines);
  if (type == DType::I64) return parsed_column<int64_t>(lines);
  if (type == DType::F32 && index != kWholeLine) return parsed_column<float>(lines);
  if (type == DType::F64 && index != kWholeLine) return parsed_column<double>(lines);
  return {};
}

std::string_view bytes_of_entry(const Tensor& column, int64_t index) {
  if (column.dtype() == DType::String) return column.string_at(index);
  const size_t width = byte_width(column.dtype());
  return column.bytes().substr(index * width, width);
}

Tensor entries_at(const Tensor& column, const Ints& positions) {
  std::vector<std::string> entries;
  for (const int64_t position : positions) entries.emplace_back(bytes_of_entry(column, position));
  if (column.dtype() == DType::String) return Tensor::from_strings({std::ssize(positions)}, std::move(entries));
  return Tensor::from_bytes(column.dtype(), {std::ssize(positions)}, absl::StrJoin(entries, ""));
}

}  // namespace

std::optional<TableContents> contents_of_text_file(std::string_view file, const Node& initializer, DType key_type,
                                                   DType value_type) {
  std::vector<std::string> lines = lines_of_vocabulary(std::string(file));
  const int64_t wanted = initializer.integer("vocab_size");
  const std::string& delimiter = initializer.text("delimiter");
  if (wanted < -1 || wanted > std::ssize(lines) || delimiter.size() != 1) return std::nullopt;
  if (wanted != -1) lines.resize(wanted);
  if (std::ranges::count(lines, "") > 0) return std::nullopt;
  const auto column = [&](std::string_view attr, DType type) {
    return column_of_lines(lines, initializer.integer(attr), delimiter[0], initializer.integer("offset"), type);
  };
  const TableContents contents{column("key_index", key_type), column("value_index", value_type)};
  return contents.keys && contents.values ? std::optional(contents) : std::nullopt;
}

std::optional<TableContents> without_repeats(const TableContents& contents) {
  absl::flat_hash_map<std::string_view, int64_t, std::hash<std::string_view>> first_positions;
  Ints kept;
  for (int64_t i = 0; i < contents.keys.size(); ++i) {
    const auto [first, is_new] = first_positions.try_emplace(bytes_of_entry(contents.keys, i), i);
    if (is_new) kept.push_back(i);
    if (bytes_of_entry(contents.values, first->second) != bytes_of_entry(contents.values, i)) return std::nullopt;
  }
  if (kept.empty()) return std::nullopt;
  if (std::ssize(kept) == contents.keys.size()) return contents;
  return TableContents{entries_at(contents.keys, kept), entries_at(contents.values, kept)};
}

std::string name_for_table(const TableContents& contents) {
  uint64_t checksum = 0;
  for (const Tensor& column : {contents.keys, contents.values}) {
    checksum = stored_form::checksum_after(checksum, long_name(column.dtype()));
    for (int64_t i = 0; i < column.size(); ++i)
      checksum = stored_form::checksum_after(checksum, bytes_of_entry(column, i));
  }
  return fmt::format("tfgraft_table_{:016x}", checksum);
}

}  // namespace tfgraft
