#include "targets.h"

#include <absl/strings/str_split.h>
#include <leveldb/env.h>
#include <leveldb/table_builder.h>

#include "engine/plan/layout.h"
#include "program/checksum.h"
#include "program/codec.h"
#include "program/stored_form.h"
#include "readers.h"
#include "runtime/native/program.h"
#include "runtime/standalone/model.h"
#include "tfgraft/analysis/batch.h"
#include "tfgraft/backends/registry.h"
#include "tfgraft/export/finish.h"
#include "tfgraft/formats/checkpoint.h"
#include "tfgraft/formats/meta_graph.h"
#include "tfgraft/formats/text_form.h"
#include "tfgraft/offload/offloader.h"
#include "tfgraft/offload/restore.h"
#include "tfgraft/partition/fusing.h"
#include "tfgraft/partition/placement.h"
#include "tfgraft/precision/graph/narrower.h"
#include "tfgraft/support/files.h"
#include "tfgraft/tfgraft.h"

#ifdef TFGRAFT_HAS_OPENVINO
#include "runtime/openvino/checked_runner.h"
#include "runtime/openvino/program.h"
#endif

namespace tfgraft::fuzz {
namespace {

/// A marker, unlike a length, survives the fuzzer's insertions.
std::vector<std::string> parts_of(std::string_view bytes) { return absl::StrSplit(std::string(bytes), "<part>"); }

void partition(Model model) {
  const ClusterSpec cluster{.tasks = {{"worker", 0}, {"ps", 0}, {"ps", 1}}};
  const bool star = model.node_count() % 2 == 0;
  place(model, cluster, {star ? PlacementOptions::Strategy::Star : PlacementOptions::Strategy::Balanced},
        [](const std::string&) {});
  localize_constants(model, cluster);
  fuse_transfers(model, cluster);
}

/// What a reader lets through reaches every command, so this runs their parts that need no other process.
void rewrite(Model& model) {
  static const auto kBackend = backend_named(kAutomaticBackend).make({backend_named(kAutomaticBackend)});
  run_passes(model, {.enabled = {"recurrences"}});
  restore_clusters(model, cluster_readers(), {.all = true});
  judge_model(model);
  Offloader(model, *kBackend, {}, nullptr).first_clusters();
  GraphNarrower(model, {.to = TargetPrecision::Float16}).narrow({});
  partition(model.clone());
  finish_for_writing(model);
  encode_graph_def(model);
}

/// A GraphDef after "G", and else a MetaGraphDef.
void graph(std::string_view bytes) {
  if (bytes.empty()) return;
  Model model = bytes.front() == 'G' ? decode_graph_def(bytes.substr(1)) : decode_meta_graph(bytes.substr(1), {});
  select_interface(model, {}, [](const std::string&) {});
  rewrite(model);
}

/// The shard, then keys and entries in turn. The index is built here, since no mutation would pass its checksums.
void checkpoint(std::string_view bytes) {
  static const ScratchFolder kFolder;
  const std::vector<std::string> parts = parts_of(bytes);
  std::map<std::string, std::string> entries;
  for (size_t at = 1; at + 1 < parts.size(); at += 2) entries[parts[at]] = parts[at + 1];
  write_file(kFolder.path() / "c.data-00000-of-00001", parts.front());
  leveldb::WritableFile* opened = nullptr;
  leveldb::Env::Default()->NewWritableFile(kFolder.path() / "c.index", &opened);
  const std::unique_ptr<leveldb::WritableFile> index(opened);
  leveldb::TableBuilder table({}, index.get());
  for (const auto& [key, entry] : entries) table.Add(key, entry);
  table.Finish();
  index->Close();
  if (entries.empty()) write_file(kFolder.path() / "c.index", bytes);
  const Checkpoint read = read_checkpoint(kFolder.path() / "c");
  write_checkpoint(kFolder.path() / "again", read);
  if (read_checkpoint(kFolder.path() / "again") != read)
    throw std::logic_error("a checkpoint changed when it was rewritten");
}

void text_form(std::string_view bytes) {
  Model model = parse_text_form(bytes);
  to_text_form(model);
  rewrite(model);
  to_text_form(model, Naming::Canonical);
}

/// One word a line, after "i" for --inputs, "o" for --outputs or "s" for --set.
void flags(std::string_view bytes) {
  Model model = parse_text_form(R"(graph(x: f32[?,4], y: f32, n: i32[2], p: bool[], s: string[], h: f16[3], u: u8) {
    sum = AddV2(x, y)
    halves = Split(1, sum) {num_split=2}
    branch = Switch(Reshape(halves:1, n), p)
    return Merge(branch, Neg(branch:1)), Identity(s), Abs(h), Identity(u)
  })");
  model.signatures.clear();
  InterfaceOptions options;
  for (const auto line : absl::StrSplit(std::string(bytes), '\n', absl::SkipEmpty())) {
    const std::string word(line.substr(1));
    if (line.front() == 'i') options.inputs.push_back(parse_input_choice(word));
    if (line.front() == 'o') options.outputs.push_back(word);
    if (line.front() == 's') options.constants.push_back(word);
  }
  select_interface(model, options, [](const std::string&) {});
  run_passes(model);
  encode_graph_def(model);
}

#ifdef TFGRAFT_HAS_OPENVINO
constexpr int64_t kLargestRead = 1 << 20;

runtime::Sizes numbers_in(const std::string& text) {
  runtime::Sizes numbers;
  for (const auto word : absl::StrSplit(text, ' ')) {
    if (!absl::SimpleAtoi(word, &numbers.emplace_back())) numbers.pop_back();
  }
  return numbers;
}

/// The node's integer attrs in decimal, then its stored inputs. OpenVINO's own reader is not ours to fuzz, so only
/// the IR of the seed, a product of [?,4] and [4,2], is let through to it.
void stored_form(std::string_view bytes) {
  // Otherwise TBB loads a library in a way that ASan forbids.
  setenv("TBB_ENABLE_SANITIZERS", "1", 0);
  static const std::string kIr = read_file(TFGRAFT_FUZZ_DIR "/product.xml");
  std::vector<std::string> parts = parts_of(bytes);
  enum Part : uint8_t { kLayout, kInputAxes, kOutputAxes, kBatchSizes, kChunkRows, kRows, kFault, kProgram };
  parts.resize(std::max<size_t>(parts.size(), kProgram + 1));
  const auto number = [&](Part part) { return numbers_in(parts[part] + " 0").front(); };
  try {
    const std::vector<std::string_view> stored(parts.begin() + kProgram, parts.end());
    const auto weights = stored_form::locate_weights(numbers_in(parts[kLayout]), stored);
    std::vector<std::string_view> sections = stored_form::unpack(parts[kProgram]);
    sections.insert(sections.begin(), {kIr, ""});
    sections.push_back(parts[kFault]);
    runtime::openvino::CheckedRunner runner(runtime::openvino::load_program(stored_form::pack(sections), weights),
                                            {numbers_in(parts[kInputAxes]), numbers_in(parts[kOutputAxes]),
                                             numbers_in(parts[kBatchSizes]), number(kChunkRows)});
    const int64_t rows = number(kRows) & 15;
    std::string input(rows * 4 * sizeof(float), '\0');
    std::string output;
    const auto allocate = [&](size_t, const runtime::Sizes& sizes) {
      if (runtime::element_count(sizes) > kLargestRead)
        throw std::logic_error("an output has more rows than the input");
      output.resize(runtime::element_count(sizes) * sizeof(float));
      return output.data();
    };
    native::CallScope scope;
    runner.run(std::array{runtime::Buffer{{rows, 4}, input.data()}}, allocate, scope);
  } catch (const std::invalid_argument& error) {
    throw BadInput("{}", error.what());
  } catch (const std::runtime_error& error) {
    throw BadInput("{}", error.what());
  }
}
#endif

/// With 2 for each free size.
void call_on_zeros(standalone::Model& model, size_t entry_point) {
  constexpr int64_t kMostElements = 1 << 12;
  std::vector<std::vector<native::Text>> memory;
  const auto allocate = [&](size_t /*position*/, const runtime::Sizes& sizes) {
    native::require(native::count_of(sizes) <= kMostElements, "a tensor is too large to try");
    return reinterpret_cast<char*>(memory.emplace_back(native::count_of(sizes)).data());
  };
  std::vector<runtime::Buffer> inputs;
  for (const native::IndexedPort& port : model.entry_points()[entry_point].inputs) {
    runtime::Sizes sizes = port.sizes.value_or(runtime::Sizes());
    std::ranges::replace(sizes, -1, 2);
    inputs.push_back({sizes, allocate(0, sizes)});
  }
  native::CallScope scope(std::chrono::steady_clock::now() + std::chrono::milliseconds(100));
  model.run(entry_point, inputs, allocate, scope);
}

/// A native program is read and loaded. Planning it could ask for any amount of memory, as a request can.
void native_program(std::string_view bytes) {
  try {
    const std::string written = native::encode(native::decode(bytes));
    if (native::encode(native::decode(written)) != written)
      throw std::logic_error("a program changed when it was rewritten");
    native::make_runner(bytes, {}, {});
  } catch (const std::bad_alloc&) {
    throw BadInput("a constant is too large to hold");
  } catch (const std::invalid_argument& error) {
    throw BadInput("{}", error.what());
  }
}

/// An index, less its checksum, and then the checkpoint's data. Each entry point is called on zeros.
void model_folder(std::string_view bytes) {
  std::vector<std::string> parts = parts_of(bytes);
  parts.resize(2);
  const uint64_t checksum = stored_form::checksum_after(0, parts[0]);
  parts[0].append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  const ScratchFolder folder;
  for (size_t i = 0; const char* name : {native::kIndexFile, native::kCheckpointDataFile}) {
    fs::create_directories((folder.path() / name).parent_path());
    write_file(folder.path() / name, parts[i++]);
  }
  try {
    standalone::Model model(folder.path(), {.threads = 1});
    for (size_t i = 0; i < model.entry_points().size(); ++i) call_on_zeros(model, i);
  } catch (const std::exception& error) {
    if (native::code_of(error) == native::Code::Internal) throw;
    throw BadInput("{}", error.what());
  }
}

}  // namespace

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> kTargets{
      {"graph", graph},
      {"checkpoint", checkpoint},
      {"text_form", text_form},
      {"flags", flags},
      {"native_program", native_program},
      {"model_folder", model_folder},
      {"readers", readers},
#ifdef TFGRAFT_HAS_OPENVINO
      {"stored_form", stored_form},
#endif
  };
  return kTargets;
}

}  // namespace tfgraft::fuzz

/// OpenVINO and its threading libraries keep what they set up once.
// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer's name.
extern "C" const char* __lsan_default_suppressions() { return "leak:libopenvino.so\nleak:libtbb\nleak:libhwloc\n"; }
