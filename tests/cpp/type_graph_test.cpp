#include "tfgraft/analysis/type_graph.h"

#include <gtest/gtest.h>

#include "tfgraft/formats/text_form.h"

namespace tfgraft {
namespace {

TEST(TypeGraph, HasAVertexForEachTypeOfANode) {
  const Model model = parse_text_form(R"(graph(x: f32, s: f32, n: i32) {
    norm = FusedBatchNormV3(x, s, s, s, s)
    both = IdentityN(norm, n)
    merge = Merge(both, both)
    return merge
  })");
  const TypeGraph types(model.graph);
  const auto output = [&](std::string_view name) { return types[types.of(model.graph.find_value(name))]; };
  EXPECT_EQ(output("norm:0").attr, "T");
  EXPECT_EQ(output("norm:1").attr, "U");
  EXPECT_EQ(output("both:1").item, 1);
  EXPECT_EQ(output("both:1").dtype, DType::I32);
  EXPECT_EQ(output("merge:1").attr, "");
  EXPECT_EQ(types.size(), 3 + 2 + 2 + 2);
}

TEST(TypeGraph, JoinsTwoVerticesOnce) {
  const Model model = parse_text_form("graph(x: f32) { square = Mul(x, x) return square }");
  const TypeGraph types(model.graph);
  const int x = types.of(model.graph.find_value("x"));
  const int square = types.of(model.graph.find_value("square"));
  EXPECT_EQ(types[x].fan_out, std::vector{square});
  EXPECT_EQ(types[square].fan_in, std::vector{x});
}

}  // namespace
}  // namespace tfgraft
