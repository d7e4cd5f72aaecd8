#pragma once

#include "engine/run/lru_cache.h"
#include "runtime/row_splitter.h"
#include "runtime/runner.h"

namespace tfgraft::runtime {

/// Runs a program that is right at every shape and value, and whose executables are cheap to make and to keep. Keeps
/// the executables of the most recent sizes, and cuts a large batch into chunks.
class ClusterRunner : public Runner {
 public:
  /// Throws std::invalid_argument if the batching does not fit the program.
  ClusterRunner(std::unique_ptr<Program> program, Batching batching);

  const std::vector<TensorSpec>& inputs() const override { return program_->inputs(); }
  const std::vector<TensorSpec>& outputs() const override { return program_->outputs(); }
  bool takes_gpu_memory() const override { return program_->runs_on_gpu(); }
  void run(std::span<const Buffer> inputs, const Allocate& allocate, native::CallScope& scope) override;

 private:
  std::shared_ptr<Executable> executable_for(std::span<const Buffer> inputs, Mode mode);
  std::shared_ptr<Executable> executable_for_whole(std::span<const Buffer> inputs);
  int64_t chunks_for_gpu(std::span<const Buffer> inputs, int64_t rows) const;
  int64_t chunk_rows_for(std::span<const Buffer> inputs, int64_t rows);

  std::unique_ptr<Program> program_;
  RowSplitter splitter_;
  LruCache<Specialization, std::shared_ptr<Executable>> executables_;
};

}  // namespace tfgraft::runtime
