// Every backend that the plugin runs.
#include "runtime/tensorflow/registry.h"

#include <stdexcept>
#include <string>

#include "runtime/native/devices.h"
#include "runtime/native/program.h"
#include "runtime/openvino/counters.h"

#ifdef TFGRAFT_HAS_OPENVINO
#include "runtime/openvino/api.h"
#include "runtime/openvino/checked_runner.h"
#include "runtime/openvino/fallback_graph.h"
#include "runtime/openvino/program.h"
#include "runtime/openvino/session_fallback.h"
#endif

namespace tfgraft::runtime {
namespace {

std::unique_ptr<Runner> make_native_runner(const StoredCluster& cluster, const Batching& batching) {
  const native::DeviceKind device = native::device_of_environment().value_or(native::stored_device(cluster.device));
  return native::make_runner(cluster.program, cluster.weights, batching, device);
}

#ifdef TFGRAFT_HAS_OPENVINO
std::unique_ptr<Runner> make_openvino_runner(const StoredCluster& cluster, const Batching& batching) {
  std::unique_ptr<openvino::InexactProgram> program = openvino::load_program(cluster.program, cluster.weights);
  std::optional<std::string> graph = cluster.fallback_graph.empty() ? openvino::fallback_graph_of(cluster.source)
                                                                    : std::string(cluster.fallback_graph);
  auto fallback = graph ? openvino::make_session_fallback(std::move(*graph), batching.threads) : nullptr;
  return std::make_unique<openvino::CheckedRunner>(std::move(program), batching, std::move(fallback));
}
#else
std::unique_ptr<Runner> make_openvino_runner(const StoredCluster& /*cluster*/, const Batching& /*batching*/) {
  throw std::runtime_error("this cluster needs OpenVINO, and this plugin was built without it");
}
#endif

constexpr std::pair<std::string_view, MakeRunner> kBackends[] = {{"native", make_native_runner},
                                                                 {"openvino", make_openvino_runner}};

}  // namespace

MakeRunner runner_maker_for(std::string_view backend) {
  std::string known;
  for (const auto& [name, make_runner] : kBackends) {
    if (name == backend) return make_runner;
    known += (known.empty() ? "'" : " and '") + std::string(name) + "'";
  }
  throw std::invalid_argument("this cluster is for the backend '" + std::string(backend) +
                              "', and this plugin runs only " + known + "; upgrade tfgraft");
}

}  // namespace tfgraft::runtime

// The C functions that concern OpenVINO. Every build has them, and docs/reference/plugin.md describes them.
extern "C" {
[[gnu::visibility("default")]] int64_t tfgraft_fallbacks() { return tfgraft::runtime::openvino::fallback_count; }
[[gnu::visibility("default")]] int64_t tfgraft_rejections() { return tfgraft::runtime::openvino::rejection_count; }

[[gnu::visibility("default")]] void tfgraft_set_openvino_folder([[maybe_unused]] const char* folder) {
#ifdef TFGRAFT_HAS_OPENVINO
  tfgraft::runtime::openvino::set_library_folder(folder);
#endif
}
}
