// Stands in for NVRTC. It compiles a kernel to a shared library with the system's C++ compiler, and with the emulator's
// ptx.cuh and hopper.cuh in place of the real ones.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "failure.h"

namespace tfgraft::emulator {
namespace {

using Files = std::map<std::string, std::string>;
using NvrtcStatus = int;

constexpr NvrtcStatus kCompiled = 0;
constexpr NvrtcStatus kNotCompiled = 6;
constexpr int kCapabilities[] = {75, 80, 86, 89, 90, 100, 120};

/// Those two and machine.h.
const Files& own_files() {
  static const auto* const files = new Files{
#include "emulator_files.inc"
  };
  return *files;
}

/// What is undefined in CUDA too, or a fault on a GPU, stops the kernel with an illegal instruction.
constexpr const char* kCompileCommand =
    "c++ -std=c++17 -Og -pipe -shared -fPIC -fvisibility=hidden -fno-exceptions -fno-strict-aliasing -ffp-contract=off "
    "-fno-math-errno -mfma -fsanitize=alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero "
    "-fsanitize-undefined-trap-on-error -nostdlib -o kernel.so kernel.cpp -l:libm.so.6";

struct Program {
  Files files;
  std::string log;
  std::string cubin;
};

std::string read_file(const std::filesystem::path& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

bool compile_in(const std::string& folder) {
  const std::string script = std::string("cd \"$0\" && exec ") + kCompileCommand + " >log 2>&1";
  const char* words[] = {"sh", "-c", script.c_str(), folder.c_str(), nullptr};
  pid_t child = 0;
  expect(posix_spawnp(&child, "sh", nullptr, nullptr, const_cast<char**>(words), environ) == 0, "there is no shell");
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

NvrtcStatus compile(Program& program) {
  std::string name = std::filesystem::temp_directory_path() / "tfgraft-kernel-XXXXXX";
  expect(mkdtemp(name.data()), "there is no temporary folder");
  const std::filesystem::path folder = name;
  for (const auto& [file, text] : program.files) std::ofstream(folder / file) << text;
  const bool is_compiled = compile_in(folder);
  program.log = read_file(folder / "log");
  if (is_compiled) {
    const std::string library = read_file(folder / "kernel.so");
    const int64_t bytes = std::ssize(library);
    program.cubin = std::string(reinterpret_cast<const char*>(&bytes), sizeof bytes) + library;
  }
  std::filesystem::remove_all(folder);
  return is_compiled ? kCompiled : kNotCompiled;
}

template <std::string Program::* kOutput>
NvrtcStatus get_size(void* program, size_t* size) {
  *size = (static_cast<Program*>(program)->*kOutput).size();
  return kCompiled;
}

template <std::string Program::* kOutput>
NvrtcStatus get_bytes(void* program, char* bytes) {
  std::ranges::copy(static_cast<Program*>(program)->*kOutput, bytes);
  return kCompiled;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

const char* nvrtcGetErrorString(NvrtcStatus /*status*/) { return "the kernel does not compile"; }

/// Cubins are cached by this version. No NVRTC has it, and it changes with all that the emulator adds to a kernel.
NvrtcStatus nvrtcVersion(int* major, int* minor) {
  std::string added = kCompileCommand;
  for (const auto& [name, text] : own_files()) added += text;
  *major = 0;
  *minor = static_cast<int>(std::hash<std::string>()(added) % INT32_MAX);
  return kCompiled;
}

NvrtcStatus nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(kCapabilities);
  return kCompiled;
}

NvrtcStatus nvrtcGetSupportedArchs(int* capabilities) {
  std::ranges::copy(kCapabilities, capabilities);
  return kCompiled;
}

NvrtcStatus nvrtcCreateProgram(void** handle, const char* source, const char* /*name*/, int header_count,
                               const char* const* headers, const char* const* names) {
  auto* program = new Program{own_files()};
  program->files["kernel.cpp"] = source;
  for (int i = 0; i < header_count; ++i) program->files.try_emplace(names[i], headers[i]);
  *handle = program;
  return kCompiled;
}

NvrtcStatus nvrtcCompileProgram(void* program, int /*option_count*/, const char* const* /*options*/) {
  return compile(*static_cast<Program*>(program));
}

NvrtcStatus nvrtcDestroyProgram(void** program) {
  delete static_cast<Program*>(*program);
  return kCompiled;
}

NvrtcStatus nvrtcGetProgramLogSize(void* program, size_t* size) { return get_size<&Program::log>(program, size); }
NvrtcStatus nvrtcGetProgramLog(void* program, char* log) { return get_bytes<&Program::log>(program, log); }
NvrtcStatus nvrtcGetCUBINSize(void* program, size_t* size) { return get_size<&Program::cubin>(program, size); }
NvrtcStatus nvrtcGetCUBIN(void* program, char* cubin) { return get_bytes<&Program::cubin>(program, cubin); }
NvrtcStatus nvrtcGetPTXSize(void* program, size_t* size) { return nvrtcGetCUBINSize(program, size); }
NvrtcStatus nvrtcGetPTX(void* program, char* ptx) { return nvrtcGetCUBIN(program, ptx); }
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace tfgraft::emulator
