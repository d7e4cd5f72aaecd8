#include <features.h>

#include "tfgraft/backends/registry.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/installation.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

constexpr const char* kPluginFile = "tfgraft/lib/libtfgraft_plugin.so";
constexpr const char* kPreloadFile = "tfgraft/lib/libtfgraft_preload.so";
/// Ubuntu 20.04's, which the older of Serving's images have.
constexpr int kServingGlibcMinor = 31;

constexpr const char* kDockerfile = R"(# TensorFlow Serving with tfgraft's plugin:
#   docker build -t serving-tfgraft .
#   docker run -p 8501:8501 -v /path/to/compiled:/models/model/1 serving-tfgraft
# Choose an image at least as new as the TensorFlow that saved the original model.
ARG SERVING_IMAGE=tensorflow/serving
FROM ${SERVING_IMAGE}
COPY . /opt/tfgraft
ENV LD_PRELOAD=/opt/tfgraft/tfgraft/lib/libtfgraft_preload.so
)";

/// Each is named by its place in the runtime folder.
RuntimeFiles files_of_runtime() {
  const fs::path packages = own_package().parent_path();
  RuntimeFiles files;
  for (const char* name : {kPluginFile, kPreloadFile, "tfgraft/licenses"}) files[name] = packages / name;
  for (const BackendEntry* entry : all_backends()) {
    if (entry->runtime_files) files.merge(entry->runtime_files());
  }
  return files;
}

}  // namespace

Report write_runtime(const RuntimeOptions& options, const Console& console) {
  const fs::path& folder = options.folder;
  if (fs::is_directory(folder) && !fs::is_empty(folder) &&
      !(fs::exists(folder / kPreloadFile) && fs::exists(folder / "Dockerfile")))
    throw BadInput("-o {} is a folder that does not hold a runtime, so even --force will not replace it",
                   folder.string());
  StagedOutput staged(folder, options.force);
  for (const auto& [name, source] : files_of_runtime()) {
    fs::create_directories((staged.path() / name).parent_path());
    fs::copy(source, staged.path() / name, fs::copy_options::recursive);
  }
  write_file(staged.path() / "Dockerfile", kDockerfile);
  const uintmax_t bytes = size_on_disk(staged.path());
  staged.publish();
  const std::string glibc = fmt::format("{}.{}", __GLIBC__, __GLIBC_MINOR__);
  if constexpr (__GLIBC_MINOR__ > kServingGlibcMinor) {
    console.warn(fmt::format(
        "this tfgraft was built for glibc {}, which Serving's image may lack; the wheel of `./run wheel` needs 2.28",
        glibc));
  }
  return {{"command", "runtime"},
          {"runtime",
           {{"path", folder},
            {"bytes", bytes},
            {"plugin", folder / kPluginFile},
            {"preload", folder / kPreloadFile},
            {"glibc", glibc}}}};
}

}  // namespace tfgraft
