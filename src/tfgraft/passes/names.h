#pragma once

/// The names of the passes that a command picks singly. The others are picked by what they declare.
namespace tfgraft::pass {

constexpr const char* kPrune = "prune";
constexpr const char* kInline = "inline";
constexpr const char* kWidenLayers = "widen-layers";
constexpr const char* kUnmarkJit = "unmark-jit";
constexpr const char* kUnmarkAllJit = "unmark-all-jit";
constexpr const char* kFreeze = "freeze";
constexpr const char* kClearDevices = "clear-devices";
constexpr const char* kLearnRanks = "learn-ranks";
constexpr const char* kFoldBranches = "fold-branches";
constexpr const char* kTrimCalls = "trim-calls";
constexpr const char* kRaiseFlow = "raise-flow";
constexpr const char* kControlEdges = "control-edges";
constexpr const char* kIdentities = "identities";
constexpr const char* kWidenWeights = "widen-weights";
constexpr const char* kFoldShapes = "fold-shapes";
constexpr const char* kAlgebra = "algebra";
constexpr const char* kDropout = "dropout";
constexpr const char* kReshapes = "reshapes";
constexpr const char* kRespell = "respell";
constexpr const char* kConvolutions = "convolutions";
constexpr const char* kBags = "bags";
constexpr const char* kDuplicates = "duplicates";

}  // namespace tfgraft::pass
