#include "engine/cuda/driver/kernel_compiler.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "engine/cuda/driver/shared_library.h"
#include "engine/cuda/error.h"
#include "engine/cuda/traits.h"

namespace tfgraft::native::cuda {
namespace {

struct KernelFile {
  const char* name;
  const char* text;
};

constexpr KernelFile kKernelFiles[] = {
#include "kernel_files.inc"
};

constexpr const char* kNvrtcOptions[] = {
    "--std=c++17",
    "--device-as-default-execution-space",
    // As on the CPU: subnormal numbers are zeros, and a product and a sum each round unless a kernel fuses them.
    "--ftz=true",
    "--fmad=false",
};

/// The folder of the Python packages among which this code is installed. Empty if it is not.
std::filesystem::path own_packages_folder() {
  Dl_info own{};
  if (dladdr(kKernelFiles, &own) == 0 || !own.dli_fname) return {};
  std::error_code ignored;
  std::filesystem::path folder = std::filesystem::weakly_canonical(own.dli_fname, ignored);
  while (folder.has_relative_path() && folder.filename() != "site-packages" && folder.filename() != "dist-packages")
    folder = folder.parent_path();
  return folder.has_relative_path() ? folder : std::filesystem::path();
}

/// NVRTC opens this library by its name alone, which fails for a folder that is on no search path unless it is loaded.
void load_builtins_beside(const std::filesystem::path& nvrtc, const std::string& version) {
  if (nvrtc.has_parent_path())
    dlopen((nvrtc.parent_path() / ("libnvrtc-builtins.so." + version)).c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace

std::vector<std::string> nvrtc_paths(int driver_release) {
  if (const char* chosen = secure_getenv("TFGRAFT_NVRTC"); chosen && *chosen) return {chosen};
  const std::filesystem::path packages = own_packages_folder();
  const char* toolkit = secure_getenv("CUDA_HOME");
  std::vector<std::string> paths;
  for (const auto& [release, wheel_folder] : {std::pair(13, "nvidia/cu13/lib"), {12, "nvidia/cuda_nvrtc/lib"}}) {
    if (release > driver_release) continue;
    const std::string name = "libnvrtc.so." + std::to_string(release);
    if (!packages.empty()) paths.push_back(packages / wheel_folder / name);
    paths.push_back(name);
    paths.push_back(std::filesystem::path(toolkit && *toolkit ? toolkit : "/usr/local/cuda") / "lib64" / name);
  }
  return paths;
}

/// The part of nvrtc.h that is used.
struct KernelCompiler::Nvrtc {
  explicit Nvrtc(const std::string& path) : library(path, describe) {
    int major = 0;
    int minor = 0;
    get_version(&major, &minor);
    version = std::to_string(major) + '.' + std::to_string(minor);
    load_builtins_beside(path, version);
  }

  static const char* describe(const SharedLibrary& library, Status status) {
    return reinterpret_cast<const char* (*)(Status)>(library.symbol("nvrtcGetErrorString"))(status);
  }

  /// One of the things that a compilation leaves.
  struct Output {
    std::string of(Handle program) const {
      size_t size = 0;
      get_size(program, &size);
      std::string bytes(size, '\0');
      get(program, bytes.data());
      return bytes;
    }

    Entry<Handle, size_t*> get_size;
    Entry<Handle, char*> get;
  };

  std::string compile(const std::string& source, const std::vector<const char*>& options, const Output& output) const {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const KernelFile& file : kKernelFiles) {
      names.push_back(file.name);
      texts.push_back(file.text);
    }
    Handle program = nullptr;
    create(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(), names.data());
    const auto release = [this](Handle owned) { destroy.attempt(&owned); };
    const std::unique_ptr<void, decltype(release)> owner(program, release);
    if (run.attempt(program, static_cast<int>(options.size()), options.data()) != 0)
      throw GpuError("NVRTC cannot compile a kernel: " + log.of(program));
    return output.of(program);
  }

  SharedLibrary library;
  Entry<int*, int*> get_version{library, "nvrtcVersion"};
  Entry<int*> count_capabilities{library, "nvrtcGetNumSupportedArchs"};
  Entry<int*> list_capabilities{library, "nvrtcGetSupportedArchs"};
  Entry<Handle*, const char*, const char*, int, const char* const*, const char* const*> create{library,
                                                                                               "nvrtcCreateProgram"};
  Entry<Handle, int, const char* const*> run{library, "nvrtcCompileProgram"};
  Entry<Handle*> destroy{library, "nvrtcDestroyProgram"};
  Output log{{library, "nvrtcGetProgramLogSize"}, {library, "nvrtcGetProgramLog"}};
  Output cubin{{library, "nvrtcGetCUBINSize"}, {library, "nvrtcGetCUBIN"}};
  Output ptx{{library, "nvrtcGetPTXSize"}, {library, "nvrtcGetPTX"}};
  std::string version;
};

KernelCompiler::KernelCompiler(const std::vector<std::string>& paths, std::filesystem::path cache_folder)
    : cache_(std::move(cache_folder)) {
  std::string complaint;
  for (auto path = paths.begin(); !nvrtc_ && path != paths.end(); ++path) {
    try {
      nvrtc_ = std::make_unique<Nvrtc>(*path);
    } catch (const GpuError& error) {
      complaint = error.what();
    }
  }
  if (!nvrtc_) {
    throw GpuError(
        "NVRTC is missing: install nvidia-cuda-nvrtc, or nvidia-cuda-nvrtc-cu12 for a driver of CUDA 12, or set "
        "TFGRAFT_NVRTC (" +
        complaint + ')');
  }
  int count = 0;
  nvrtc_->count_capabilities(&count);
  capabilities_.resize(count);
  nvrtc_->list_capabilities(capabilities_.data());
  common_key_ = nvrtc_->version + '\n';
  for (const KernelFile& file : kKernelFiles) common_key_.append(file.name).append("\n").append(file.text);
}

KernelCompiler::~KernelCompiler() = default;

std::string KernelCompiler::compile(const std::string& source, int capability) const {
  int known = 0;
  for (const int each : capabilities_) known = each <= capability ? std::max(known, each) : known;
  if (known == 0) throw GpuError("the GPU is too old for NVRTC " + nvrtc_->version);
  const bool is_known = known == capability;
  // The suffix adds the instructions that later GPUs lack.
  const std::string architecture =
      (is_known ? "-arch=sm_" : "-arch=compute_") + std::to_string(known) + (capability == kHopper ? "a" : "");
  std::vector<const char*> options(std::begin(kNvrtcOptions), std::end(kNvrtcOptions));
  options.push_back(architecture.c_str());

  std::string key = common_key_;
  for (const char* option : options) key.append(option).append("\n");
  key += source;
  if (std::optional<std::string> kept = cache_.find(key)) return std::move(*kept);
  std::string compiled = nvrtc_->compile(source, options, is_known ? nvrtc_->cubin : nvrtc_->ptx);
  cache_.keep(key, compiled);
  return compiled;
}

}  // namespace tfgraft::native::cuda
