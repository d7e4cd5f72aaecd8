#pragma once

#include "tfgraft/formats/graph_def.h"

namespace tfgraft {

/// Reads a binary MetaGraphDef. The package it returns lacks its folder, checkpoint and objects.
Model decode_meta_graph(std::string_view encoded, const ReadOptions& options);
std::string encode_meta_graph(const Model& model);
std::vector<std::string> tags_of_meta_graph(std::string_view encoded);

}  // namespace tfgraft
