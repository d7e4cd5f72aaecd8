// custom_pass MODEL OUT
//
// Optimises a model with one more rule, which tfgraft lacks because it moves the last bits.

#include <tfgraft/tfgraft.h>

#include <iostream>

using namespace tfgraft;

// x / sqrt(y) becomes x * rsqrt(y).
Outcome multiply_by_rsqrt(Node& division, Rewriter& rw) {
  const Node* root = division.input(1).produced_by("Sqrt");
  if (!root) return kNoMatch;
  if (!Rewriter::has_one_reader(root->output())) return decline("the root is needed anyway");
  return rw.replace(division, rw.add("Mul", {division.input(0), rw.add("Rsqrt", {root->input(0)})}));
}

constexpr Rule kRules[] = {{"RealDiv", multiply_by_rsqrt}};

int main(int argc, char** argv) try {
  if (argc != 3) throw BadInput("usage: custom_pass MODEL OUT");
  Model model = load(argv[1]);
  const Pass rsqrt{.name = "rsqrt", .rules = [] { return Rules(kRules); }};
  for (const PassReport& pass : run_passes(model, {.extra = {rsqrt}}))
    std::cout << pass.name << ": " << pass.changes << '\n';
  save(std::move(model), argv[2]);
} catch (const BadInput& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
