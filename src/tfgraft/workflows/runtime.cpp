#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <features.h>

#include <algorithm>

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
# Choose an image of 2.15 or later, and at least as new as the TensorFlow that saved the original model.
ARG SERVING_IMAGE=tensorflow/serving
FROM ${SERVING_IMAGE}
COPY . /opt/tfgraft
ENV LD_PRELOAD=/opt/tfgraft/tfgraft/lib/libtfgraft_preload.so
)";

std::string own_glibc() { return fmt::format("{}.{}", __GLIBC__, __GLIBC_MINOR__); }

std::vector<std::string> commands_of(std::string_view dockerfile) {
  return absl::StrSplit(std::string(dockerfile), '\n',
                        [](absl::string_view line) { return !absl::StartsWith(line, "#"); });
}

/// The files to copy, by their place in the runtime folder.
RuntimeFiles files_of_runtime(bool native_only) {
  const fs::path packages = own_package().parent_path();
  RuntimeFiles files;
  for (const char* name : {kPluginFile, kPreloadFile, "tfgraft/licenses"}) files[name] = packages / name;
  if (native_only) return files;
  for (const BackendEntry* entry : all_backends()) {
    if (entry->runtime_files && entry->is_installed()) files.merge(entry->runtime_files());
  }
  return files;
}

/// Another release has the same folders, with other names of libraries in them. A Dockerfile may have been edited.
bool is_part_of_runtime(const fs::path& folder, const fs::path& name, const RuntimeFiles& files) {
  if (!fs::exists(folder / kPreloadFile)) return false;
  if (name == "Dockerfile") return commands_of(read_text_file(folder / name)) == commands_of(kDockerfile);
  return std::ranges::any_of(files, [&](const auto& file) {
    const fs::path own = file.first;
    const bool is_library = name.filename().string().find(".so") != std::string::npos;
    return name == own || name.string().starts_with((own / "").string()) ||
           (is_library && name.parent_path() == own.parent_path());
  });
}

/// The C library, its header, and what CMake and pkg-config need, laid out as a prefix.
Report write_standalone_runtime(const RuntimeOptions& options) {
  constexpr const char* kLibrary = "lib/libtfgraft_runtime.so.1";
  const fs::path package = own_package().parent_path() / "tfgraft_runtime";
  StagedOutput staged(options.folder, options.force, [&](const fs::path& name) {
    return fs::exists(options.folder / kLibrary) && fs::exists(package / name);
  });
  fs::create_directories(staged.path());
  for (const char* part : {"include", "lib", "licenses"})
    fs::copy(package / part, staged.path() / part, fs::copy_options::recursive);
  const uintmax_t bytes = size_on_disk(staged.path());
  staged.publish();
  return {{"path", options.folder}, {"bytes", bytes}, {"library", options.folder / kLibrary}, {"glibc", own_glibc()}};
}

}  // namespace

Report write_runtime(const RuntimeOptions& options, const Console& console) {
  if (options.standalone) return {{"command", "runtime"}, {"runtime", write_standalone_runtime(options)}};
  const fs::path& folder = options.folder;
  const RuntimeFiles files = files_of_runtime(options.native_only);
  // A runtime for the native engine alone may replace a whole one.
  StagedOutput staged(folder, options.force, [&](const fs::path& name) {
    return is_part_of_runtime(folder, name, files) ||
           is_part_of_runtime(folder, name, files_of_runtime(/*native_only=*/false));
  });
  for (const auto& [name, source] : files) {
    fs::create_directories((staged.path() / name).parent_path());
    fs::copy(source, staged.path() / name, fs::copy_options::recursive);
  }
  write_file(staged.path() / "Dockerfile", kDockerfile);
  const uintmax_t bytes = size_on_disk(staged.path());
  staged.publish();
  const std::string glibc = own_glibc();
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
