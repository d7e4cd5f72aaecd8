#pragma once

#include <atomic>
#include <future>
#include <list>
#include <string>

#include "runtime/executable.h"

namespace tfgraft::runtime {

/// How a cluster is spread over the cores. The compiler has proved that splitting its rows changes no answer.
struct Batching {
  /// -1 for an input that is passed whole. Both are empty if the cluster cannot be split.
  Sizes input_axes;
  Sizes output_axes;
  /// If given, the only numbers of rows that are ever compiled.
  Sizes batch_sizes;
  /// Otherwise, a batch with this many rows for every core is cut into chunks of this many. 0 for never.
  int64_t chunk_rows = 0;
  /// Each call takes one core, and calls from several threads run side by side.
  bool one_core = false;
};

/// Runs one cluster at any input sizes, from any number of threads, with a bounded number of compiled forms.
class Engine {
 public:
  /// Copies the weights. Throws if the program is malformed or OpenVINO cannot read it.
  Engine(std::string_view program, const std::vector<std::string_view>& weights, Batching batching);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  /// Throws if the inputs do not fit or OpenVINO fails.
  void run(std::span<const Buffer> inputs, const Allocate& allocate);
  /// Proves that OpenVINO can compile the cluster, where there are no inputs to try it on.
  void compile_for_any_sizes() { executable_for({.guarded = false}); }

  /// How many times any engine in this process has compiled.
  static int64_t compilations() { return compilations_; }

 private:
  struct Key {
    /// Empty for the form that takes any sizes.
    std::vector<Sizes> sizes;
    bool guarded = false;
    Mode mode = Mode::Latency;
    bool operator==(const Key&) const = default;
  };
  /// Rows [begin, end) run at `padded` rows a time.
  struct Stretch {
    int64_t begin;
    int64_t end;
    int64_t padded;
  };
  class Splitter;
  using Pending = std::shared_future<std::shared_ptr<Executable>>;

  void check_sizes(std::span<const Buffer> inputs) const;
  bool needs_guards(std::span<const Buffer> inputs) const;
  std::optional<int64_t> rows_of(std::span<const Buffer> inputs) const;
  std::vector<Stretch> plan(int64_t rows) const;
  std::shared_ptr<Executable> executable_for(Key key);
  std::shared_ptr<Executable> compile(const Key& key);
  void check_fault(const Executable::Call& call) const;
  void run_whole(std::span<const Buffer> inputs, bool guarded, const Allocate& allocate);

  std::string fast_ir_;
  std::string guarded_ir_;
  std::string fault_;
  std::unique_ptr<char, Freeing<std::free>> weight_memory_;
  std::span<char> weights_;
  Batching batching_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;

  std::mutex mutex_;
  /// The most recently used comes first.
  std::list<std::pair<Key, Pending>> cache_;
  bool any_sizes_failed_ = false;
  static inline std::atomic<int64_t> compilations_ = 0;
};

}  // namespace tfgraft::runtime
