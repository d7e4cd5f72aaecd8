#pragma once

#include <vector>

#include "tfgraft/ir/traversal.h"

namespace tfgraft {

/// A graph with one vertex for each type that a node has: each type attr, each item of a list of types, and each
/// fixed type of its signature. Two vertices are joined if a data edge ties their types together.
class TypeGraph {
 public:
  struct Vertex {
    Node* node;
    /// Empty for a fixed type, and for a node whose op has no signature.
    std::string_view attr;
    /// The position in a list attr; else -1.
    int item;
    DType dtype;
    /// Each neighbour appears once.
    std::vector<int> fan_in;
    std::vector<int> fan_out;
  };

  explicit TypeGraph(const Graph& graph);

  int size() const { return static_cast<int>(vertices_.size()); }
  const Vertex& operator[](int vertex) const { return vertices_[vertex]; }
  int of(Value output) const { return ports_[*output.node].outputs[output.index]; }
  int of(Use input) const { return ports_[*input.user].inputs[input.slot]; }

 private:
  struct Ports {
    std::vector<int> inputs;
    std::vector<int> outputs;
  };

  void add_vertices(Node& node);

  std::vector<Vertex> vertices_;
  NodeMap<Ports> ports_;
};

}  // namespace tfgraft
