#pragma once

#include <set>
#include <string>

#include "engine/run/lru_cache.h"
#include "runtime/openvino/agreement.h"
#include "runtime/openvino/fallback.h"
#include "runtime/row_splitter.h"
#include "runtime/runner.h"

namespace tfgraft::runtime::openvino {

/// Runs an inexact program with a bounded number of executables.
///
/// OpenVINO may accept sizes that TensorFlow refuses, and be wrong at a few sizes that both accept. So the fallback
/// runs the first request of each size too, and an executable is used only if the two answers agree.
class CheckedRunner : public Runner {
 public:
  /// Without a fallback, nothing is checked. Throws std::invalid_argument if the batching does not fit the program.
  CheckedRunner(std::unique_ptr<InexactProgram> program, Batching batching,
                std::unique_ptr<Fallback> fallback = nullptr);

  const std::vector<TensorSpec>& inputs() const override { return program_->inputs(); }
  const std::vector<TensorSpec>& outputs() const override { return program_->outputs(); }
  void run(std::span<const Buffer> inputs, const Allocate& allocate, native::CallScope& scope) override;

 private:
  struct Key {
    Specialization specialization;
    /// For inputs that are empty or not finite.
    bool guarded = false;
    /// The executable was compared only on inputs that each repeat one value, as those of a warm-up do. Such inputs
    /// show few faults.
    bool uniform = false;

    auto operator<=>(const Key&) const = default;
  };
  /// Null if the fallback answers at these sizes.
  using Compiled = std::shared_ptr<Executable>;

  Compiled executable_for(std::span<const Buffer> inputs, bool guarded, Mode mode);
  Compiled checked_executable_for(Key key, std::span<const Buffer> inputs);
  Compiled compile(const Key& key) const;
  /// Compiles only if `executable` is null.
  Compiled compile_and_compare(const Key& key, std::span<const Buffer> inputs, const std::vector<HeldOutput>& expected,
                               Compiled executable);
  Compiled reject(const Key& key, const std::string& reason);

  int64_t padded_rows(int64_t rows);
  std::vector<RowRange> cut_and_pad(int64_t rows);
  /// False, with nothing written, if the fallback must answer.
  bool run_program(std::span<const Buffer> inputs, const Allocate& allocate);
  void dispatch(std::span<const Buffer> inputs, const Allocate& allocate);

  std::unique_ptr<InexactProgram> program_;
  RowSplitter splitter_;
  std::unique_ptr<Fallback> fallback_;
  std::atomic<bool> has_fallback_;
  std::atomic<bool> has_warned_ = false;
  LruCache<Key, Compiled> executables_;
  std::mutex rows_mutex_;
  std::set<int64_t> unpadded_rows_;
};

}  // namespace tfgraft::runtime::openvino
