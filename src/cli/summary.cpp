#include "cli/summary.h"

#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "program/stored_form.h"

namespace tfgraft::cli {
namespace {

constexpr size_t kMostListed = 6;
constexpr const char* kOnlyTheCall = ", which is the cost of TensorFlow's call, since every op runs on the engine";

/// A full summary also gives the reasons.
enum class Detail : uint8_t { Brief, Full };

std::string text(const Report& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string scaled(double amount, std::string_view unit) {
  constexpr std::array kPrefixes{"", "k", "M", "G", "T", "P"};
  size_t step = 0;
  for (; amount >= 999.5 && step + 1 < kPrefixes.size(); ++step) amount /= 1000;
  const std::string suffix = kPrefixes[step] + std::string(unit);
  return fmt::format("{:.3g}{}{}", amount, suffix.empty() ? "" : " ", suffix);
}

/// "12 Conv2D, 3 Relu", the commonest first.
std::string commonest(const std::map<std::string, int>& counts, size_t most) {
  std::vector<std::pair<std::string, int>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), &std::pair<std::string, int>::second);
  std::vector<std::string> parts;
  for (const auto& [name, count] : std::span(sorted).first(std::min(most, sorted.size())))
    parts.push_back(fmt::format("{} {}", count, name));
  if (sorted.size() > most) parts.emplace_back("...");
  return absl::StrJoin(parts, ", ");
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr size_t kMostNamed = 12;
  const std::string first = absl::StrJoin(std::span(names).first(std::min(names.size(), kMostNamed)), ", ");
  return names.size() <= kMostNamed ? first
                                    : fmt::format("{} and {} more (see --report)", first, names.size() - kMostNamed);
}

/// The items with the most "seconds", in that order.
std::vector<Report> dearest(std::vector<Report> items, size_t most) {
  std::ranges::stable_sort(items, std::greater(), [](const Report& item) { return item["seconds"].get<double>(); });
  items.resize(std::min(most, items.size()));
  return items;
}

/// What follows the share of a call that is spent outside the clusters.
std::string where_time_goes(const Report& costs, bool is_wholly_offloaded) {
  constexpr size_t kMostNamed = 4;
  constexpr double kLeastShare = 0.005;
  if (is_wholly_offloaded) return kOnlyTheCall;
  if (!costs.contains("tensorflow_ops")) return "";
  std::vector<std::string> parts;
  for (const Report& op : dearest(costs["tensorflow_ops"], kMostNamed)) {
    if (op["share"] >= kLeastShare)
      parts.push_back(fmt::format("{} {:.0f}%", text(op["op"]), 100 * op["share"].get<double>()));
  }
  if (parts.empty()) return ", nearly all of it the cost of TensorFlow's call";
  return fmt::format("; of a call, {}", absl::StrJoin(parts, ", "));
}

class Summary {
 public:
  explicit Summary(Detail detail) : is_brief_(detail == Detail::Brief) {}

  /// In a table, what comes before the first colon is the heading of the rest.
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    const std::string content = fmt::format(format, std::forward<Args>(args)...);
    const size_t colon = content.find(": ");
    add(content,
        colon == std::string::npos ? Cells{content} : Cells{content.substr(0, colon), content.substr(colon + 2)});
  }
  /// A row of a table with fixed columns.
  template <class... Args>
  void columns(fmt::format_string<const Args&...> format, const Args&... cells) {
    add(fmt::format(format, cells...), {fmt::format("{}", cells)...});
  }
  const std::string& as_text() const { return text_; }
  const std::vector<Cells>& as_rows() const { return rows_; }

  void passes(const Report& passes) {
    std::map<std::string, int> changes;
    for (const Report& pass : passes) {
      if (pass["changes"] > 0) changes[pass["name"]] = pass["changes"];
    }
    line("Rewrites: {}", changes.empty() ? "none" : commonest(changes, is_brief_ ? kMostListed : changes.size()));
  }

  static std::string ops_in(const std::vector<Report>& groups) {
    std::map<std::string, int> ops;
    for (const Report& group : groups) {
      for (const Report& node : group["nodes"]) ++ops[node["op"]];
    }
    return commonest(ops, kMostListed);
  }

  void reasons(std::string_view heading, const Report& groups) {
    if (groups.empty()) return;
    if (is_brief_) return line("{}: {} (--html or --report says why)", heading, ops_in(groups));
    line("{}:", heading);
    for (const Report& group : groups) line("  {}: {}", ops_in({group}), text(group["reason"]));
  }

  void layer_precision(const Report& precision, const Report& check) {
    std::map<std::string, int> types;
    for (const Report& layer : precision["layers"]) ++types[layer["type"]];
    if (precision["nodes_narrowed"] == 0) {
      const Report& why = precision["nothing_narrowed"];
      line("Narrowed nothing: {}", text(why["reason"]));
      if (why.contains("max_error")) {
        line("--max-error {:g} would narrow the model, for {:.2f}x the speed", why["max_error"].get<double>(),
             why["speedup"].get<double>());
      }
    } else {
      line("Layers: {}", commonest(types, types.size()));
      const double size = precision["weight_bytes"].get<double>() / precision["float32_weight_bytes"].get<double>();
      std::vector<std::string> figures{fmt::format("{:.0f}% of the weights' size", 100 * size)};
      if (precision.contains("speedup"))
        figures.insert(figures.begin(), fmt::format("{:.2f}x the speed", precision["speedup"].get<double>()));
      if (check.contains("l2_error") && check["metric"] != "own")
        figures.push_back(fmt::format("L2 error {:.2g}", check["l2_error"].get<double>()));
      if (check.contains("top1_agreement"))
        figures.push_back(fmt::format("top-1 agreement {:.1f}%", 100 * check["top1_agreement"].get<double>()));
      line("Against float32: {}", absl::StrJoin(figures, ", "));
      if (precision["widens_at_load"])
        line("The weights are widened when the model loads, since they measured slower narrow");
      if (precision.contains("unsampled")) {
        line(
            "Without samples: the model also holds {} of those weights in float32, for {}; give --samples for that, or "
            "keep only the rest with --signature",
            scaled(precision["unsampled"]["extra_bytes"], "B"), some_of(precision["unsampled"]["entry_points"]));
      }
    }
    reasons("In float32", precision["in_float32"]);
  }

  void precision(const Report& precision) {
    const std::string search =
        precision["search_runs"] > 1 ? fmt::format(", after trying {} models", text(precision["search_runs"])) : "";
    if (precision["nodes_narrowed"] == 0 && precision["casts"] == 0) {
      line("Narrowed nothing{}", search.empty() ? "" : ": nothing fits the error budget" + search);
    } else {
      line("Narrowed to {}: {:.0f}% of the multiply-adds, {}, with {}{}", text(precision["to"]),
           100 * precision["work_share"].get<double>(), counted(precision["nodes_narrowed"], "node"),
           counted(precision["casts"], "Cast"), search);
    }
    reasons("In float32", precision["in_float32"]);
  }

  static bool is_wholly_native(const Report& offload) {
    const auto is_native = [](const Report& cluster) { return cluster["backend"] == stored_form::kNativeBackend; };
    return offload["in_tensorflow"].empty() && !offload["clusters"].empty() &&
           std::all_of(offload["clusters"].begin(), offload["clusters"].end(), is_native);
  }

  void choice(const Report& offload) {
    const Report& choice = offload["choice"];
    const bool nothing_offloaded = offload["clusters"].empty();
    if (choice["by"] == "rule")
      line("Chose {} by rule: {}", backend_named(text(choice["backend"])).title, text(choice["reason"]));
    if (choice["by"] != "timing") return;
    line("Timed {} for {}{}{}", counted(choice["steps"].size() + 1, "variant"), text(choice["goal"]),
         choice["out_of_time"] ? ", until --tune-seconds ran out" : "",
         nothing_offloaded ? "; no backend made the model faster, so it is written without offload" : "");
    if (choice["busy"]) line("The machine is busy, so no other variant is chosen, and the figures are rough");
    if (!choice["speedup"].is_null()) line("Speed: {:.2f}x the original", choice["speedup"].get<double>());
    if (choice.value("int16_speedup", INFINITY) < 1.005) {
      line("With --precision int16: smaller weights, but no more speed");
    } else if (choice.contains("int16_speedup")) {
      line("With --precision int16: up to {:.2f}x the engine's speed, within an L2 error of 0.001",
           choice["int16_speedup"].get<double>());
    }
    if (!choice.contains("costs")) return;
    const Report& costs = choice["costs"];
    line("Time still in TensorFlow: {:.0f}%{}", 100 * costs["tensorflow_share"].get<double>(),
         where_time_goes(costs, is_wholly_native(offload)));
    line("Load: {:.2f} s; first call: {:.2f} s; memory: {}", costs["load_seconds"].get<double>(),
         costs["first_call_seconds"].get<double>(), scaled(costs["memory_bytes"], "B"));
  }

  void device(const Report& device) {
    if (device.contains("unchecked")) return line("Device: cuda; the GPU is unchecked: {}", text(device["unchecked"]));
    if (device.contains("gpu_speedup")) {
      line("Device: {}; the GPU measured {:.2f}x the CPU", text(device["name"]), device["gpu_speedup"].get<double>());
    } else if (device["name"] != "cpu" || (!is_brief_ && device.contains("reason"))) {
      line("Device: {}{}", text(device["name"]), device.contains("reason") ? "; " + text(device["reason"]) : "");
    }
  }

  void offload(const Report& offload, std::string_view verb) {
    const Report& clusters = offload["clusters"];
    std::set<std::string> backends;
    for (const Report& cluster : clusters) backends.insert(text(cluster.value("backend", offload["backend"])));
    if (offload.contains("choice")) choice(offload);
    if (offload.contains("device")) device(offload["device"]);
    // The share of the multiply-adds would mislead beside a measured share of the time, or in a model that has none.
    const bool is_timed = offload.contains("choice") && offload["choice"].contains("costs");
    const bool lacks_products = offload["work_share"] == 0 && !clusters.empty();
    const std::string work = is_timed || lacks_products ? ""
                                                        : fmt::format("{:.0f}% of the multiply-adds, ",
                                                                      100 * offload["work_share"].get<double>());
    line("{}{}{}: {}{} of {} nodes, in {}", verb, backends.empty() ? "" : " to ", absl::StrJoin(backends, " and "),
         work, text(offload["nodes_offloaded"]), text(offload["nodes_total"]), counted(clusters.size(), "cluster"));
    for (size_t shown = 0; const Report& cluster : clusters) {
      if (is_brief_ || cluster["batch"]["splittable"] || shown == kMostListed) continue;
      ++shown;
      line("  cluster '{}' is not split by rows: {}", text(cluster["name"]), text(cluster["batch"]["reason"]));
    }
    reasons("In TensorFlow", offload["in_tensorflow"]);
    if (!offload["failures"].empty())
      line("Failed and restored or retried: {} (see --report)", counted(offload["failures"].size(), "cluster"));
  }

  void partition(const Report& partition) {
    for (const Report& task : partition["tasks"])
      columns("{:<22} {:>13} {:>10}", text(task["device"]), text(task["nodes"]) + " nodes", scaled(task["bytes"], "B"));
    for (const auto& [table, shards] : partition["sharded"].items())
      line("Sharded '{}' by rows into {}", table, text(shards));
    if (partition["distinct_lookups"] > 0)
      line("Each distinct id is sent once in {}", counted(partition["distinct_lookups"], "lookup"));
    line("Transfers: {} as placed, {} as written", text(partition["transfers_before"]),
         text(partition["transfers_after"]));
    for (const auto& [reason, count] : partition["unfused"].items()) line("  {} not fused: {}", text(count), reason);
  }

  void check(const Report& check) {
    if (check["status"] == "passed") {
      const double bound = check["bound"];
      const std::map<std::string, std::string_view> errors{{"max", "largest error"},
                                                           {"l2", "L2 error"},
                                                           {"top1", "top-1 disagreement"},
                                                           {"own", "error by your metric"}};
      line("Checked: {} {:.2g} on {}{}", errors.at(check["metric"]), check["error"].get<double>(),
           counted(check["examples"], "example"),
           std::isfinite(bound) ? fmt::format(", of {:.2g} allowed", bound) : "; no --max-error was given");
    }
    if (check["status"] == "failed") {
      line("Different: error {:.2g}, of {:.2g} allowed, in {}", check["error"].get<double>(),
           check["bound"].get<double>(), text(check["where"]));
    }
    if (check.contains("first_difference")) {
      const Report& first = check["first_difference"];
      line("They part at '{}' ({}), with an error of {:.2g}", text(first["tensor"]), text(first["op"]),
           first["error"].get<double>());
      if (!first["after"].empty())
        line("They still agree at {}", absl::StrJoin(first["after"].get<std::vector<std::string>>(), ", "));
    }
    for (const Report& output : check["outputs"]) {
      if (!output.value("widened", false)) continue;
      line("Widened: output '{}' of signature '{}' is sensitive to last bits; error {:.2g}, of {:.2g} allowed",
           text(output["output"]), text(output["signature"]), output["error"].get<double>(),
           output["bound"].get<double>());
    }
    std::map<std::string, std::set<std::string>> judged;
    for (const Report& output : check["outputs"]) {
      if (output.contains("judged") && check.value("metric", "") != "own")
        judged[output["judged"]].insert(text(output["output"]));
    }
    for (const auto& [how, outputs] : judged) line("Judged {}: {}", how, some_of({outputs.begin(), outputs.end()}));
    for (const Report& note : check["notes"]) line("Note: {}", text(note));
    for (const Report& reason : check["unchecked"]) line("Unchecked: {}", text(reason));
    if (check["samples_may_help"]) line("Give --samples to check with real inputs.");
    if (check["status"] == "unchecked" && check["unchecked"].empty())
      line("Unchecked: the model has no outputs to compare");
  }

  void bisection(const Report& bisect) {
    const Report& culprit = bisect["culprit"];
    if (culprit.is_null()) {
      line("No rewrite is at fault: the answers hold after all {}", text(bisect["rewrites"]));
      return;
    }
    line("At fault: rewrite {} of {}, by the pass {}, {}", text(culprit["number"]), text(bisect["rewrites"]),
         text(culprit["pass"]),
         culprit.contains("node") ? fmt::format("of '{}' ({})", text(culprit["node"]), text(culprit["op"]))
                                  : "which changes the whole model in one step");
    check(bisect["check"]);
    line("Nothing was written.{}",
         culprit["pass"] == "inline" ? "" : " --disable " + text(culprit["pass"]) + " leaves that pass out.");
  }

  void output(const Report& input, const Report& output) {
    const Report interface = output.value("interface", Report::object());
    for (const auto& [name, sides] : interface.items()) {
      for (const auto& [side, ports] : sides.items()) {
        for (const auto& [key, tensor] : ports.items()) line("{} {}: {} is {}", name, side, key, text(tensor));
      }
    }
    if (!output["methods"].empty()) line("Methods: {}", some_of(output["methods"]));
    std::map<std::string, std::vector<std::string>> dropped;
    for (const Report& each : output["dropped"]) dropped[each["reason"]].push_back(each["name"]);
    for (const auto& [reason, names] : dropped) line("Dropped {}: {}", some_of(names), reason);
    line("Wrote {}: {} nodes and {}, from {} nodes and {}", text(output["path"]), text(output["nodes"]),
         scaled(output["bytes"], "B"), text(input["nodes"]), scaled(input["bytes"], "B"));
  }

  void standalone(const Report& standalone) {
    if (standalone["runs_alone"]) return line("Runs without TensorFlow too, with tfgraft_runtime");
    const std::string ops = commonest(standalone["ops_left"], kMostListed);
    if (standalone["entry_points"].empty()) return line("Needs TensorFlow to run, for {}", ops);
    line("Runs without TensorFlow too, except {}. TensorFlow is needed there for {}",
         some_of(standalone["needs_tensorflow"]), ops);
  }

  void serving(const Report& serving) {
    if (serving["warm_up_requests"] > 0)
      return line("For Serving: {}", counted(serving["warm_up_requests"], "warm-up request"));
    line("For Serving: {}", serving["has_warm_up_file"] ? "the original's warm-up requests are kept"
                                                        : "no warm-up requests; they are made from --samples");
  }

  void runtime(const Report& runtime) {
    line("Wrote {}: {}, for glibc {} or later", text(runtime["path"]), scaled(runtime["bytes"], "B"),
         text(runtime["glibc"]));
    if (runtime.contains("library"))
      return line("Build against it with CMAKE_PREFIX_PATH={0}, or PKG_CONFIG_PATH={0}/lib/pkgconfig",
                  text(runtime["path"]));
    line("Build its Dockerfile, or start the server with LD_PRELOAD={}", text(runtime["preload"]));
  }

  void entry_point(const std::string& heading, const Report& described) {
    line("{}", heading);
    for (const auto& [side, label] : {std::pair{"inputs", "in "}, {"outputs", "out"}}) {
      for (const auto& [key, port] : described[side].items()) {
        const auto append = [](std::string* out, const Report& size) { out->append(text(size)); };
        line("  {} {}: {}[{}]", label, key, text(port["dtype"]),
             port["shape"].is_null() ? "*" : absl::StrJoin(port["shape"], ",", append));
      }
    }
    for (const Report& target : described["targets"]) line("  run {}", text(target));
    if (described.contains("called_by")) line("  called by {}", some_of(described["called_by"]));
  }

  void inspection(const Report& report) {
    line("{}: {} nodes, {}", text(report["input"]["path"]), text(report["input"]["nodes"]),
         scaled(report["input"]["bytes"], "B"));
    for (const auto& [name, signature] : report["signatures"].items()) entry_point("Signature " + name, signature);
    for (const auto& [name, method] : report["methods"].items()) entry_point("Method " + name, method);
    for (const Report& cluster : report["clusters"]) {
      line("Cluster {}: {}, {}, {}", text(cluster["name"]), text(cluster["backend"]),
           cluster["compiled"] ? "compiled" : "no executable", cluster["splittable"] ? "split by rows" : "not split");
    }
    line("Ops of {}: {}", text(report["counted_signature"]), commonest(report["ops"], 4 * kMostListed));
    line("Parameters: {}", scaled(report["parameters"], ""));
    line("Work: {}, taking free dimensions and loop counts as 1", scaled(report["flops"], "FLOP"));
    for (size_t shown = 0; const Report& node : report["heaviest"]) {
      if (shown == kMostListed) break;
      ++shown;

      columns("  {:>10} {} {}", scaled(node["flops"], "FLOP"), text(node["op"]), text(node["name"]));
    }
    line("Batch: {}splittable: {}", report["batch"]["splittable"] ? "" : "not ", text(report["batch"]["reason"]));
  }

  void timings(const Report& models) {
    constexpr std::string_view kRow = "{:>10} {:>10} {:>10} {:>8} {:>10} {:>9}  {}";
    columns(kRow, "median ms", "p99 ms", "calls/s", "load s", "memory", "speed-up", "model");
    for (const Report& model : models) {
      const auto number = [&](const char* key, double factor) {
        return fmt::format("{:.2f}", factor * model[key].get<double>());
      };
      // A small model takes microseconds.
      const auto milliseconds = [&](const char* key) {
        return fmt::format("{:.{}f}", 1e3 * model[key].get<double>(), model[key] < 1e-4 ? 4 : 2);
      };
      columns(kRow, milliseconds("median_seconds"), milliseconds("p99_seconds"), number("calls_per_second", 1),
              number("load_seconds", 1), scaled(model["peak_bytes"], "B"), number("latency_ratio", 1) + 'x',
              text(model["path"]) + (model["standalone"] ? ", without TensorFlow" : ""));
    }
    for (const Report& model : models) {
      if (model.contains("profile")) profile(model);
    }
  }

  void profile(const Report& model) {
    constexpr size_t kMostSteps = 10;
    const Report& profile = model["profile"];
    const auto milliseconds = [](const Report& seconds) { return fmt::format("{:.3f}", 1e3 * seconds.get<double>()); };
    const auto percent = [](double share) { return fmt::format("{:.1f}%", 100 * share); };
    const auto of_call = [&](const Report& part) {
      return percent(part["seconds"].get<double>() / profile["seconds"].get<double>());
    };
    const auto of_peak = [&](const Report& part) {
      if (!part.contains("share_of_peak")) return std::string("on GPU");
      return part["multiply_adds"] > 0 ? percent(part["share_of_peak"]) : "";
    };
    const Report ops = profile.value("tensorflow_ops", Report::array());
    line("");
    line("Profile of {}: {} ms a call, with {} ms in clusters and {} ms {}{}", text(model["path"]),
         milliseconds(profile["seconds"]), milliseconds(profile["cluster_seconds"]),
         milliseconds(profile["tensorflow_seconds"]), model["standalone"] ? "outside them" : "left in TensorFlow",
         profile.contains("tensorflow_ops") && ops.empty() ? kOnlyTheCall : "");
    constexpr std::string_view kOpRow = "{:>9} {:>8} {:>6}  {}";
    if (!ops.empty()) columns(kOpRow, "ms", "of call", "nodes", "op in TensorFlow");
    for (const Report& op : dearest(ops, kMostSteps))
      columns(kOpRow, milliseconds(op["seconds"]), percent(op["share"]), text(op["nodes"]), text(op["op"]));
    if (profile["steps"].empty()) return line("No step ran on the native engine");
    line("Peak of one core: {}", scaled(2 * profile["peak_multiply_adds_per_core"].get<double>(), "FLOP/s"));
    constexpr std::string_view kKindRow = "{:>9} {:>8} {:>8} {:>10} {:>6}  {}";
    columns(kKindRow, "ms", "of call", "of peak", "moved", "steps", "kind of step");
    for (const Report& kind : profile["kinds"]) {
      columns(kKindRow, milliseconds(kind["seconds"]), of_call(kind), of_peak(kind), scaled(kind["bytes"], "B"),
              text(kind["steps"]), text(kind["kind"]));
    }
    const size_t steps = profile["steps"].size();
    line("The dearest steps{}:", steps > kMostSteps ? fmt::format(", of {} (--report lists all)", steps) : "");
    constexpr std::string_view kStepRow = "{:>9} {:>8} {:>8} {:>10}  {:<24} {:<16} {}";
    columns(kStepRow, "ms", "of call", "of peak", "moved", "step", "result", "last node");
    for (const Report& step : dearest(profile["steps"], kMostSteps)) {
      columns(kStepRow, milliseconds(step["seconds"]), of_call(step), of_peak(step), scaled(step["bytes"], "B"),
              text(step["kind"]), text(step["shape"]), text(step["node"]));
    }
  }

 private:
  void add(std::string content, Cells cells) {
    // Names come from the model, and must not drive the terminal.
    std::ranges::replace_if(content, [](unsigned char c) { return c < ' '; }, '?');
    text_ += content + '\n';
    if (!content.empty()) rows_.push_back(std::move(cells));
  }

  std::vector<Cells> rows_;
  bool is_brief_;
  std::string text_;
};

Summary summary_of(const Report& report, Detail detail) {
  const bool inspection = report["command"] == "inspect";
  // The reasons are what `inspect` is asked for.
  Summary summary(inspection ? Detail::Full : detail);
  if (inspection) summary.inspection(report);
  if (report.contains("models")) summary.timings(report["models"]);
  if (report.contains("bisect")) summary.bisection(report["bisect"]);
  if (report.contains("passes")) summary.passes(report["passes"]);
  if (report.value("plain_graph", false)) summary.line("Rewrites: left out, since the model measured slower with them");
  if (report.contains("restored")) {
    summary.line("Restored {}; {} left{}", counted(report["restored"], "cluster"), text(report["remaining"]),
                 report["remaining"] > 0 ? ", which --all would restore" : "");
  }
  if (report.value("rounded_weights", 0) > 0)
    summary.line("The model is float32 again, but its weights keep the rounding that --precision gave them");
  if (report.contains("precision") && report["precision"].contains("layers")) {
    summary.layer_precision(report["precision"], report.value("check", Report::object()));
  } else if (report.contains("precision")) {
    summary.precision(report["precision"]);
  }
  if (report.contains("offload")) summary.offload(report["offload"], inspection ? "Would offload" : "Offloaded");
  if (report.contains("partition")) summary.partition(report["partition"]);
  if (report.contains("check")) summary.check(report["check"]);
  if (report.contains("standalone")) summary.standalone(report["standalone"]);
  if (report.contains("serving")) summary.serving(report["serving"]);
  if (report.contains("runtime")) summary.runtime(report["runtime"]);
  if (report.contains("output")) summary.output(report["input"], report["output"]);
  return summary;
}

}  // namespace

std::string summarize(const Report& report) { return summary_of(report, Detail::Brief).as_text(); }

std::vector<Cells> summarize_in_rows(const Report& report) { return summary_of(report, Detail::Full).as_rows(); }

}  // namespace tfgraft::cli
