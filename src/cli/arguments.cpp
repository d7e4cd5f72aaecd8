#include "cli/arguments.h"

#include <absl/strings/str_split.h>

#include <CLI/CLI.hpp>

#include "engine/system/threads.h"
#include "tfgraft/check/tensorflow.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"

namespace tfgraft::cli {
namespace {

using Words = std::vector<std::string>;

/// Repeatable, and takes one word each time, so that it never swallows the model's path.
template <class Values>
CLI::Option* add_repeated(CLI::App& command, const std::string& name, Values& values, const std::string& help) {
  return command.add_option(name, values, help)->allow_extra_args(false);
}

CLI::Option* add_list(CLI::App& command, const std::string& name, const std::function<void(const std::string&)>& take,
                      const std::string& help) {
  const auto take_all = [take](const Words& words) {
    for (const std::string& word : words) {
      if (const std::string trimmed = CLI::detail::trim_copy(word); !trimmed.empty()) take(trimmed);
    }
  };
  return command.add_option_function<Words>(name, take_all, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("A,B");
}

CLI::Option* add_list(CLI::App& command, const std::string& name, Words& words, const std::string& help) {
  return add_list(command, name, [&words](const std::string& word) { words.push_back(word); }, help);
}

const CLI::Validator kPositive(
    [](const std::string& text) {
      double number = 0;
      return CLI::detail::lexical_cast(text, number) && number > 0 ? "" : "'" + text + "' is not a number above 0";
    },
    "");

void add_seconds(CLI::App& command, const std::string& name, Seconds& seconds, const std::string& help) {
  command
      .add_option_function<double>(
          name, [&seconds](double count) { seconds = Seconds(count); },
          fmt::format("{} (default {:g})", help, seconds.count()))
      ->check(kPositive)
      ->type_name("SECONDS");
}

void add_interface(CLI::App& command, SourceOptions& source) {
  InterfaceOptions& interface = source.interface;
  add_list(
      command, "--inputs", [&](const std::string& word) { interface.inputs.push_back(parse_input_choice(word)); },
      "Feeds, each with an optional shape: a:0,b=1x?x3,c=scalar,d=BxT. For a SavedModel, shapes by input key");
  add_list(command, "--outputs", interface.outputs,
           "A GraphDef's fetches, or ops to run (default: the nodes that nothing reads)");
  add_repeated(command, "--signature", interface.signatures, "Keep only this signature or method; repeatable")
      ->type_name("NAME");
  add_repeated(command, "--set", interface.constants, "Make an input a constant; repeatable")->type_name("NAME=VALUE");
  add_list(command, "--tags", source.tags, "The meta graph of a SavedModel to take (default: the only one, or serve)");
  command.add_flag("--skip-invalid-edges", source.skip_invalid_edges, "Warn of dangling edges, and drop them");
  command
      .add_option_function<std::vector<fs::path>>(
          "--op-library", TensorFlow::load_op_libraries,
          "Custom ops for TensorFlow to load: a .so file, or a folder of them; repeatable")
      ->allow_extra_args(false)
      ->check(CLI::ExistingPath.description(""))
      ->type_name("PATH");
}

void add_source(CLI::App& command, SourceOptions& source, const std::string& name = "MODEL") {
  command
      .add_option(
          name, source.path,
          "A SavedModel folder, a Keras file (.keras, .h5), a GraphDef (.pb, .pbtxt), or a .meta with its checkpoint")
      ->required()
      ->type_name("");
  add_interface(command, source);
}

void add_output(CLI::App& command, OutputOptions& output) {
  command.add_option("-o,--output", output.path, "Where to write the result")->required()->type_name("OUT");
  const auto choose = [&](const std::string& name) {
    output.format = name == "graphdef" ? OutputOptions::Format::GraphDef : OutputOptions::Format::SavedModel;
  };
  command.add_option_function<std::string>("--format", choose, "Convert to this format")
      ->transform(CLI::IsMember({"savedmodel", "graphdef"}, CLI::ignore_case));
  command.add_flag("--force", output.force, "Replace OUT if it is a model and holds nothing else");
}

void add_samples(CLI::App& command, std::vector<fs::path>& samples) {
  add_repeated(command, "--samples", samples,
               "Real inputs: an .npz by input key or tensor name, or a TFRecord of Examples or of Serving's requests; "
               "repeatable")
      ->check(CLI::ExistingFile.description(""))
      ->type_name("FILE");
}

void add_server(CLI::App& command, ServerOptions& server) {
  command.add_option("--cluster", server.cluster, "Run on the worker of this running cluster")->type_name("FILE");
  command.add_option("--target", server.target, "Run on this server")->type_name("grpc://HOST:PORT");
}

void add_standalone(CLI::App& command, bool& standalone, const std::string& help) {
  command.add_flag("--standalone", standalone, help)->excludes("--cluster")->excludes("--target");
}

void add_setup(CLI::App& command, Words& setup) {
  add_list(command, "--setup", setup, "Ops to run once after loading, such as a GraphDef's initialiser");
}

void add_check(CLI::App& command, CheckOptions& check) {
  add_setup(command, check.setup);
  add_samples(command, check.samples);
  command
      .add_option("--max-error", check.max_error,
                  "Bound on each output's error (default 1e-3; 0.05 for int8, int4 and auto; none for `precision`)")
      ->check(CLI::NonNegativeNumber.description(""))
      ->type_name("E");
  const auto choose_metric = [&](const std::string& name) {
    check.metric = static_cast<Metric>(std::ranges::find(kMetricNames, name) - kMetricNames.begin());
  };
  command
      .add_option_function<std::string>("--metric", choose_metric,
                                        "The error: relative in the largest element (default), relative in the L2 norm "
                                        "(default for integers), or the share of rows with another top 1")
      ->transform(CLI::IsMember(Words(kMetricNames.begin(), kMetricNames.end()), CLI::ignore_case));
  // Only the Python API gives this, so the help leaves it out.
  command.add_flag_callback("--metric-of-caller", [&check] { check.own_metric = metric_of_caller(stderr, stdin); })
      ->group("");
  add_seconds(command, "--run-timeout", check.timeout, "Limit on each run in TensorFlow");
}

void add_optional_check(CLI::App& command, CheckOptions& check) {
  add_check(command, check);
  command.add_flag("--verify", check.insists, "Check the result in TensorFlow; --samples and --max-error imply it");
  // --bisect covers only the passes, and whoever gives it doubts the whole result.
  command.parse_complete_callback([&check] { check.enabled = check.was_asked_for(); });
}

void add_default_check(CLI::App& command, CheckOptions& check) {
  check.enabled = true;
  add_check(command, check);
  CLI::Option* insist = command.add_flag("--verify", check.insists, "Fail if the result cannot be checked");
  command.add_flag("!--no-verify", check.enabled, "Do not check answers in TensorFlow")->excludes(insist);
}

void add_bisect(CLI::App& command, CheckOptions& check) {
  command.add_flag("--bisect", check.bisect, "If the answers differ, find the pass and the rewrite at fault");
}

void add_passes(CLI::App& command, OptimizeOptions& options) {
  const auto list_passes = [] {
    for (const Pass& pass : all_passes())
      fmt::print("{:<15} {}{}\n", pass.name, pass.summary, pass.on_by_default ? "" : " (only with --enable)");
    throw CLI::Success();
  };
  command.add_flag_callback("--list-passes", list_passes, "List the passes and exit")->trigger_on_parse();
  add_list(command, "--passes", options.passes.only, "Run only these passes");
  add_list(command, "--enable", options.passes.enabled, "Also run these passes");
  add_list(command, "--disable", options.passes.disabled, "Do not run these passes");
  command.add_option("--dump-dir", options.dump_folder, "Write the graph as text after each step")->type_name("DIR");
  command.add_flag("--verify-each", options.passes.verify_each, "Check the graph's structure after each step");
  add_bisect(command, options.check);
}

void add_backend(CLI::App& command, std::string& backend, BackendOptions& options, ClaimOptions& claims) {
  Words names{std::string(kAutomaticBackend)};
  for (const BackendEntry* entry : all_backends()) names.emplace_back(entry->name);
  command.add_option("--backend", backend, "What to offload to")
      ->transform(CLI::IsMember(names, CLI::ignore_case))
      ->capture_default_str();
  command.add_option("--compiler", options.compiler, "The program to run in place of the backend's own")
      ->type_name("PATH");
  command
      .add_option_function<std::string>(
          "--compiler-args",
          [&](const std::string& words) { options.compiler_arguments = CLI::detail::split_up(words); },
          "More arguments for it, in one string")
      ->type_name("WORDS");
  command.add_option("--min-cluster-size", claims.min_cluster_size, "Leave smaller clusters in TensorFlow")
      ->check(kPositive)
      ->type_name("NODES");
  add_list(command, "--exclude", claims.excluded, "Op types or name patterns to leave in TensorFlow");
  add_list(command, "--force-offload", claims.forced, "Op types or name patterns to offload against our advice");
  const auto support = [&](const std::string& word) {
    Words& ops = claims.supported_ops ? *claims.supported_ops : claims.supported_ops.emplace();
    const std::string listing = fs::is_regular_file(word) ? read_text_file(word) : word;
    for (const auto op : absl::StrSplit(listing, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) ops.emplace_back(op);
  };
  add_list(command, "--supported-ops", support,
           "The op types that the backend takes, or a file of them, in place of its own list");
}

void add_device(CLI::App& command, const Words& names, const std::function<void(const std::string&)>& choose,
                const std::string& help) {
  command.add_option_function<std::string>("--device", choose, help)->transform(CLI::IsMember(names, CLI::ignore_case));
}

NarrowingOptions::Device tensorflows_device(const std::string& name) {
  return name == "gpu" ? NarrowingOptions::Device::Gpu : NarrowingOptions::Device::Cpu;
}

CLI::Option* add_narrowing(CLI::App& command, const std::string& type_flag, const Words& types,
                           NarrowingSearch& search) {
  NarrowingOptions& narrowing = search.options;
  command.add_flag("--weights-only", narrowing.weights_only, "Narrow only the weights, and compute in float32");
  add_list(command, "--keep-float32", narrowing.kept, "Op types or name patterns to leave in float32");
  add_list(command, "--allow", narrowing.allowed, "Op types or name patterns to narrow against our advice");
  command.add_option("--search-runs", search.limits.runs, "Limit on the models tried to keep to --max-error")
      ->check(kPositive)
      ->type_name("N")
      ->capture_default_str();
  add_seconds(command, "--search-seconds", search.limits.time, "Limit on the time of that search");
  const auto choose_type = [&](const std::string& name) {
    narrowing.to =
        static_cast<TargetPrecision>(std::ranges::find(kTargetPrecisionNames, name) - kTargetPrecisionNames.begin());
  };
  return command.add_option_function<std::string>(type_flag, choose_type, "The type to narrow to")
      ->transform(CLI::IsMember(types, CLI::ignore_case));
}

std::vector<PathUse> paths_given_to(const CLI::App& command) {
  using Kind = PathUse::Kind;
  const std::vector<PathUse> flags{
      {"MODEL", {}, Kind::Model},
      {"ORIGINAL", {}, Kind::Model},
      {"REWRITTEN", {}, Kind::Model},
      {"--original", {}, Kind::Model},
      {"--samples", {}, Kind::Read},
      {"--op-library", {}, Kind::Read},
      {"--plan", {}, Kind::Read},
      {"--cluster", {}, Kind::Read},
      {"--compiler", {}, Kind::Read},
      {"--supported-ops", {}, Kind::Read},
      {"-o", {}, Kind::Written},
      {"--report", {}, Kind::Written},
      {"--html", {}, Kind::Written},
      {"--emit-subgraphs", {}, Kind::Written},
      {"--dump-dir", {}, Kind::AddedTo, {"[0-9][0-9][0-9]*-*.txt"}},
      {"--workdir", {}, Kind::AddedTo, {"cluster-[0-9]*", "round-[0-9]*"}},
  };
  std::vector<PathUse> uses;
  for (const PathUse& flag : flags) {
    const CLI::Option* given = command.get_option_no_throw(flag.flag);
    if (!given) continue;
    for (const std::string& word : given->results()) {
      // A word of --supported-ops, or a compiler, need not name a file here.
      if (!word.empty() && (flag.kind != Kind::Read || fs::exists(word))) uses.emplace_back(flag).path = word;
    }
  }
  return uses;
}

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", "tfgraft " TFGRAFT_VERSION);
    app_.require_subcommand(1);
    app_.failure_message([](const CLI::App*, const CLI::Error& error) {
      return fmt::format("tfgraft: error: {}; see --help\n", error.what());
    });
    add_inspect();
    add_optimize();
    add_compile();
    add_restore();
    add_precision();
    add_partition();
    add_verify();
    add_extract();
    add_bench();
    add_runtime();
    // Only for the help: `main` hands this command to the server.
    app_.add_subcommand("serve", "Serve SavedModels to TensorFlow Serving's clients, over gRPC and REST");
  }

  std::variant<Invocation, int> parse(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      return invocation_;
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
  }

 private:
  /// The options outlive the parser, in the invocation.
  template <class Options>
  std::pair<CLI::App&, Options&> add_command(const std::string& name, const std::string& help,
                                             Report (*run)(const Options&, const Console&)) {
    const auto options = std::make_shared<Options>();
    CLI::App& command = *app_.add_subcommand(name, help);
    command.final_callback([this, &command, options, run] {
      invocation_.paths = paths_given_to(command);
      invocation_.run = [options, run](const Console& console) { return run(*options, console); };
    });
    command.add_flag("--json", invocation_.json, "Print the report, not its summary")->group("Reporting");
    command.add_option("--report", invocation_.report_file, "Write every decision and its reason")
        ->type_name("FILE.json")
        ->group("Reporting");
    if (name != "verify" && name != "runtime") {
      command
          .add_option("--html", invocation_.page_file,
                      "Write a page that shows the graph, with each node's shapes and reasons")
          ->type_name("FILE")
          ->group("Reporting");
    }
    return {command, *options};
  }

  void add_inspect() {
    const auto [command, options] =
        add_command("inspect", "Show signatures, ops, shapes, the batch axis, and what would be offloaded", inspect);
    add_source(command, options.source);
    add_backend(command, options.backend, options.backend_options, options.claims);
  }

  void add_optimize() {
    const auto [command, options] =
        add_command("optimize", "Freeze, inline, fold and simplify, leaving stock ops only", optimize);
    add_source(command, options.source);
    add_output(command, options.output);
    add_passes(command, options);
    add_optional_check(command, options.check);
  }

  void add_compile() {
    const auto [command, options] =
        add_command("compile", "Optimise, offload to a backend, restore what fails, and check the answers", compile);
    options.jobs = native::thread_count();
    add_source(command, options.optimize.source);
    add_output(command, options.optimize.output);
    add_backend(command, options.backend, options.backend_options, options.claims);
    add_repeated(command, "--batch-size", options.backend_options.batch_sizes,
                 "Compile splittable clusters for these sizes only")
        ->delimiter(',')
        ->check(kPositive)
        ->type_name("N,N");
    const auto choose_goal = [&tuning = options.tuning](const std::string& name) {
      tuning.goal = name == "latency" ? TuningOptions::Goal::Latency : TuningOptions::Goal::Throughput;
    };
    command.add_option_function<std::string>("--tune", choose_goal, "What --backend auto aims for (default latency)")
        ->transform(CLI::IsMember({"latency", "throughput"}, CLI::ignore_case));
    add_seconds(command, "--tune-seconds", options.tuning.budget, "Limit on the timing that --backend auto does");
    command.add_option("--plan", options.plan, "Follow the decisions in this --report, without timing")
        ->type_name("FILE.json");
    command.add_option("--jobs", options.jobs, "Clusters to compile at once (default: the cores)")
        ->check(kPositive)
        ->type_name("N");
    add_seconds(command, "--timeout", options.timeout, "Limit on compiling one cluster");
    command.add_option("--workdir", options.workdir, "Keep the compiler's files here")->type_name("DIR");
    command.add_flag("--must-compile", options.must_compile, "Fail if any cluster does");
    const auto choose_device = [&options = options](const std::string& name) {
      options.device = name == "gpu" ? DeviceKind::Cpu : native::device_named(name);
      options.narrowing.options.device = tensorflows_device(name);
    };
    add_device(
        command, {"auto", "cpu", "cuda", "gpu"}, choose_device,
        "Where the native engine is to run (default auto). With gpu, --precision narrows for TensorFlow's own kernels");
    // The check and the timing must run where the result says, and no other thread has started yet.
    command.parse_complete_callback([] { unsetenv(native::kDeviceVariable); });
    add_narrowing(command, "--precision", {"int16", "int8", "int4", "float16", "bfloat16", "tf32", "auto"},
                  options.narrowing);
    command.add_flag("--strip", options.backend_options.strip, "Leave out what `restore` needs");
    const auto choose_destination = [&destination = options.destination](const std::string& name) {
      destination = name == "serving" ? Destination::Serving : Destination::Standalone;
    };
    command
        .add_option_function<std::string>("--for", choose_destination,
                                          "Keep to what TensorFlow Serving runs by default, and write warm-up requests "
                                          "from --samples; or fail unless the result runs without TensorFlow")
        ->transform(CLI::IsMember({"serving", "standalone"}, CLI::ignore_case));
    add_passes(command, options.optimize);
    add_default_check(command, options.optimize.check);
  }

  void add_precision() {
    const auto [command, options] =
        add_command("precision", "Compute and store in 16 bits wherever that is safe", precision);
    add_source(command, options.optimize.source);
    add_output(command, options.optimize.output);
    const auto choose_device = [&narrowing = options.narrowing.options](const std::string& name) {
      narrowing.device = tensorflows_device(name);
    };
    add_device(command, {"cpu", "gpu"}, choose_device, "Narrow only what has a kernel here (default cpu)");
    add_narrowing(command, "--to", {"float16", "bfloat16"}, options.narrowing)->required();
    add_passes(command, options.optimize);
    add_default_check(command, options.optimize.check);
  }

  void add_partition() {
    const auto [command, options] =
        add_command("partition", "Spread a graph over a cluster, and fuse its transfers", partition);
    add_source(command, options.source);
    add_output(command, options.output);
    command.add_option("--cluster", options.cluster, "A ClusterSpec as JSON, or a TF_CONFIG")
        ->required()
        ->type_name("FILE");
    const auto choose = [&placement = options.placement](const std::string& name) {
      placement.strategy = name == "star" ? PlacementOptions::Strategy::Star : PlacementOptions::Strategy::Balanced;
    };
    command
        .add_option_function<std::string>("--strategy", choose,
                                          "State on the servers (default), or even load on all tasks")
        ->transform(CLI::IsMember({"star", "balanced"}, CLI::ignore_case));
    command
        .add_option("--memory-limit", options.placement.memory_limit,
                    "Variables and constants on each task, such as 4GiB")
        ->transform(CLI::AsSizeValue(true).description(""))
        ->type_name("BYTES");
    command.add_option("--worker", options.worker, "Write the graph of this worker, of several that share the servers")
        ->type_name("N");
    command.add_flag("!--no-fuse", options.fuse, "Send every tensor on its own");
    const auto choose_lookups = [&which = options.distinct_ids](const std::string& name) {
      which = name == "never" ? DistinctIds::Never : DistinctIds::WhenLarge;
      if (name == "always") which = DistinctIds::Always;
    };
    command
        .add_option_function<std::string>("--distinct-ids", choose_lookups,
                                          "Fetch each row once in a lookup: by default, in large ones")
        ->transform(CLI::IsMember({"auto", "always", "never"}, CLI::ignore_case));
    command.add_flag("--compile", options.compile, "Run the dense layers on the native engine, and check the result");
    command
        .add_option("--emit-subgraphs", options.subgraph_folder, "Also write each stage as a GraphDef, with a manifest")
        ->type_name("DIR");
    add_bisect(command, options.check);
    add_optional_check(command, options.check);
  }

  void add_restore() {
    const auto [command, options] = add_command("restore", "Put failed clusters, or all, back as plain ops", restore);
    add_source(command, options.source);
    add_output(command, options.output);
    command.add_flag("--all", options.all, "Restore every cluster");
    command.add_option("--original", options.original, "The model that a Neuron graph was compiled from")
        ->type_name("MODEL");
    add_optional_check(command, options.check);
  }

  void add_verify() {
    const auto [command, options] =
        add_command<VerifyOptions>("verify", "Check that two models give the same answers", verify);
    add_source(command, options.original, "ORIGINAL");
    command.add_option("REWRITTEN", options.rewritten, "The model to compare with it")->required()->type_name("");
    add_server(command, options.server);
    add_standalone(command, options.standalone, "Run REWRITTEN without TensorFlow");
    add_check(command, options.check);
  }

  void add_extract() {
    const auto [command, options] =
        add_command("extract", "Cut out the part between --inputs and --outputs, which name tensors", extract);
    add_source(command, options.source);
    add_output(command, options.output);
  }

  void add_bench() {
    const auto [command, options] = add_command("bench", "Time models side by side", bench);
    command.add_option("MODEL", bench_paths_, "The first is the baseline")->required()->type_name("");
    add_interface(command, bench_source_);
    add_samples(command, options.samples);
    add_server(command, options.server);
    add_standalone(command, options.standalone, "Run without TensorFlow each model that can; the last one must");
    add_setup(command, options.setup);
    command.add_option("--batch-size", options.batch_size, "Rows in each call (default: those of the samples, or 1)")
        ->check(kPositive)
        ->type_name("N");
    command.add_option("--threads", options.threads, "Threads for each op (default: the cores)")
        ->check(kPositive)
        ->type_name("N");
    command.add_option("--callers", options.callers, "Threads that call at once")->check(kPositive)->type_name("N");
    add_seconds(command, "--seconds", options.duration, "Time for each model");
    command.get_option("--html")
        ->description("Write a page that shows the last model's graph, coloured by time")
        ->needs(command.add_flag("--profile", options.profile,
                                 "Say which steps of the engine, and which ops of TensorFlow, take the time"));
    command.parse_complete_callback([this, &models = options.models] {
      for (const fs::path& path : bench_paths_) models.emplace_back(bench_source_).path = path;
    });
  }

  void add_runtime() {
    const auto [command, options] =
        add_command("runtime", "Write what a server without Python needs, with a Dockerfile", write_runtime);
    command.add_option("-o,--output", options.folder, "The folder to write")->required()->type_name("DIR");
    command.add_flag("--force", options.force, "Replace DIR if it holds a runtime");
    command.add_flag("--native-only", options.native_only, "Leave out OpenVINO, which only its own clusters need");
    command.add_flag("--standalone", options.standalone,
                     "Write only the C library that runs a model without TensorFlow, with its header");
  }

  CLI::App app_{"An ahead-of-time compiler for TensorFlow graphs.", "tfgraft"};
  Invocation invocation_;
  std::vector<fs::path> bench_paths_;
  SourceOptions bench_source_;
};

}  // namespace

std::variant<Invocation, int> parse_arguments(int argc, char** argv) { return Parser().parse(argc, argv); }

}  // namespace tfgraft::cli
