// The kernels under a real NVRTC, which needs no GPU, and the cache of what it makes.
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "all_operations.h"
#include "engine/cuda/driver/kernel_compiler.h"
#include "engine/cuda/error.h"
#include "engine/cuda/kernels/product_arguments.h"
#include "engine/cuda/launching/builder.h"
#include "engine/cuda/launching/formula_source.h"
#include "setting.h"

namespace tfgraft::native::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kElfMagic = "\177ELF";

/// Each kernel, and each class that a kernel can be given. Not every combination of those, unless at real sizes.
std::vector<Kernel> kernels_for(int capability) {
  const Formula rows{{Operation::Mean, Type::Float32, {0}},
                     {Operation::Sub, Type::Float32, {0, 1}},
                     {Operation::Softmax, Type::Float32, {2}},
                     {Operation::LogSoftmax, Type::Float32, {3}}};
  const std::string activation = source_of_activation({{Operation::Tanh, Type::Float32, {0}}});
  std::vector<Kernel> kernels{
      {"movement.cuh", "CopyKernel"},
      {"movement.cuh", "GatherKernel"},
      {"movement.cuh", "IotaKernel"},
      {"movement.cuh", "ScatterKernel"},
      {"movement.cuh", "ReverseStepsKernel"},
      {"formula.cuh", "RowsKernel<Formula>", source_of(rows, {{{Type::Float32}}, Type::Float32, kVectorFloats})},
      {"reductions.cuh", "ReduceKernel<op::Min<Byte>, Byte>"},
      {"reductions.cuh", "ReduceKernel<op::Prod<Int64>, Int64>"},
      {"reductions.cuh", "FindExtremeKernel<Int64, true>"},
      {"reductions.cuh", "ScanKernel<float>"},
      {"bags.cuh", "BagsKernel"},
      {"segments.cuh", "SegmentsKernel<SegmentMax>"},
      {"images.cuh", "DepthwiseKernel<float, float, Formula>", activation},
      {"images.cuh", "PoolKernel<float, float, PooledMax>"},
      {"images.cuh", "ResizeKernel<float, float>"},
      {"patches.cuh", "PatchKernel<3, 1, 2, float, float, DepthwisePatch<3, Formula>>", activation},
      {"patches.cuh", "PatchKernel<3, 2, 1, float, float, MaxPoolPatch>"},
      {"product.cuh", "JoinSplitsKernel<Gelu>"},
      {"recurrence.cuh", "RecurrenceKernel<Lstm, 4, 4, 4, 1>"},
      {"recurrence.cuh", "RecurrenceKernel<Gru, 32, 2, 1, 1>"},
      {"recurrence.cuh", "RecurrenceKernel<GruResetAfter, 2, 8, 2, 1>"},
      {"recurrence.cuh", "RecurrenceKernel<BlockLstm, 16, 1, 1, 1>"}};
  for (const AllOperations& all : formulas_of_all_operations()) {
    FormulaStorage storage{.result = all.result};
    for (const Type type : all.input_types()) storage.inputs.push_back({type});
    if (setting.has_real_sizes || (all.operand == all.result && all.operand != Type::Int32))
      kernels.push_back({"formula.cuh", "ElementwiseKernel<Formula>", source_of(all.formula, storage)});
  }
  using Names = std::vector<std::string>;
  const Names multipliers =
      capability < kAmpere ? Names{"PlainFloat32"} : Names{"SplitFloat32", "Tf32", "Float16", "BFloat16"};
  for (const std::string& multiplier : multipliers) {
    const bool has_every_form = setting.has_real_sizes || multiplier == multipliers.front();
    for (size_t tile = has_every_form ? 0 : std::size(kProductTiles) - 1; tile < std::size(kProductTiles); ++tile)
      kernels.push_back(
          {"product.cuh", "ProductKernel<" + multiplier + ", " + std::to_string(tile) + ", NoActivation>"});
    kernels.push_back(
        {"few_rows.cuh", class_of("FewRowsKernel", {multiplier, "float", "float", "float", "true", "NoActivation"})});
    if (multiplier == multipliers.front())
      kernels.push_back(
          {"attention.cuh", class_of("AttentionKernel", {multiplier, "float", "16", "16", "false", "6"})});
    if (capability == kHopper)
      kernels.push_back({"layer.cuh", class_of("LayerKernel", {"TileOf<64, 32, 1, 1>", multiplier, "float", "float",
                                                               "false", "NoActivation"})});
  }
  if (capability >= kHopper) kernels.push_back({"recurrence.cuh", "RecurrenceKernel<Lstm, 8, 4, 1, 4>"});
  if (capability == kHopper) {
    kernels.push_back({"unfold.cuh", "UnfoldKernel<float, StoredBFloat16>"});
    kernels.push_back({"attention.cuh", "AttentionKernel<Float16, StoredFloat16, 32, 32, true, 2>"});
    kernels.push_back({"layer.cuh",
                       "LayerKernel<TileOf<128, 128, 1, 2>, Float16, StoredFloat16, StoredFloat16, true, Formula>",
                       activation});
  }
  return kernels;
}

class WithNvrtc : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      const KernelCompiler opened(setting.nvrtc_paths, {});
    } catch (const GpuError& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

class RealNvrtc : public WithNvrtc, public ::testing::WithParamInterface<int> {};

TEST_P(RealNvrtc, CompilesEveryKernel) {
  const KernelCompiler compiler(setting.nvrtc_paths, cubin_cache_folder());
  for (const Kernel& kernel : kernels_for(GetParam())) {
    // An NVRTC that is older than the GPU gives PTX.
    EXPECT_THAT(compiler.compile(kernel.source(), GetParam()),
                ::testing::AnyOf(::testing::StartsWith(std::string(kElfMagic)), ::testing::HasSubstr(".entry")))
        << kernel.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Capability, RealNvrtc, ::testing::Values(75, 80, 90, 120),
                         ::testing::PrintToStringParamName());

TEST_F(WithNvrtc, AGpuThatIsNewerThanNvrtcGetsPtx) {
  const KernelCompiler compiler(setting.nvrtc_paths, {});
  const std::string source = Kernel{"movement.cuh", "IotaKernel"}.source();
  EXPECT_THAT(compiler.compile(source, 990), ::testing::HasSubstr(".entry tfgraft_kernel"));
  EXPECT_THAT(compiler.compile(source, kAmpere), ::testing::StartsWith(std::string(kElfMagic)));
}

TEST_F(WithNvrtc, AFailureSaysWhy) {
  EXPECT_THAT([] { KernelCompiler({"/no/such/libnvrtc.so"}, {}); },
              ::testing::ThrowsMessage<GpuError>(::testing::HasSubstr("install nvidia-cuda-nvrtc")));
  EXPECT_THAT([] { KernelCompiler(setting.nvrtc_paths, {}).compile(Kernel{"bags.cuh", "Missing"}.source(), kAmpere); },
              ::testing::ThrowsMessage<GpuError>(::testing::HasSubstr("Missing")));
}

class CubinCaching : public WithNvrtc {
 protected:
  CubinCaching() {
    std::string name = fs::temp_directory_path() / "tfgraft-cache-XXXXXX";
    root = mkdtemp(name.data());
    folder = root / "tfgraft/cuda";
  }
  ~CubinCaching() override { fs::remove_all(root); }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), fs::directory_iterator()}; }

  fs::path root;
  fs::path folder;
};

TEST_F(CubinCaching, KeepsOnePrivateFileForEachKey) {
  const CubinCache cache(folder);
  EXPECT_EQ(cache.find("a"), std::nullopt);
  cache.keep("a", "first");
  cache.keep("a", "again");
  cache.keep("b", "second");
  EXPECT_EQ(cache.find("a"), "again");
  EXPECT_EQ(CubinCache(folder).find("b"), "second");
  EXPECT_EQ(files().size(), 2);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
}

TEST_F(CubinCaching, ADamagedOrSwappedFileIsMissing) {
  const CubinCache cache(folder);
  cache.keep("a", "first");
  const fs::path first = files().front();
  cache.keep("b", "second");
  for (const fs::path& file : files()) {
    if (file != first) fs::copy_file(first, file, fs::copy_options::overwrite_existing);
  }
  EXPECT_EQ(cache.find("b"), std::nullopt);
  fs::resize_file(first, fs::file_size(first) - 1);
  EXPECT_EQ(cache.find("a"), std::nullopt);
}

TEST_F(CubinCaching, AFolderThatOthersCanWriteIsNotUsed) {
  const CubinCache cache(folder);
  cache.keep("a", "first");
  fs::permissions(folder, fs::perms::others_write, fs::perm_options::add);
  cache.keep("b", "second");
  EXPECT_EQ(cache.find("a"), std::nullopt);
  EXPECT_EQ(files().size(), 1);
}

TEST_F(CubinCaching, EachSourceAndArchitectureHasItsOwnCubin) {
  const KernelCompiler compiler(setting.nvrtc_paths, folder);
  const std::string iota = Kernel{"movement.cuh", "IotaKernel"}.source();
  const std::string first = compiler.compile(iota, kAmpere);
  EXPECT_NE(compiler.compile(iota, kTuring), first);
  EXPECT_NE(compiler.compile(Kernel{"movement.cuh", "CopyKernel"}.source(), kAmpere), first);
  EXPECT_EQ(compiler.compile(iota, kAmpere), first);
  EXPECT_EQ(files().size(), 3);
}

}  // namespace
}  // namespace tfgraft::native::cuda
