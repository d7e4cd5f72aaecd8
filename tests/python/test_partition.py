"""Partitioned models on real servers, each in a network namespace of its own where that is allowed."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import train_recommender as example
from graph_recommender import batch, recommender
from local_cluster import local_cluster
from random_graphs import RandomGraph
from stock import (
    assert_close,
    graph_file,
    load_graph,
    load_signature,
    normal,
    ops,
    read_graph,
    session,
    v1,
    write_graph,
)
from tensorflow.python.saved_model.loader_impl import parse_saved_model
from tfgraft.cluster import PartitionedModel, Stages

import tfgraft

TABLES = 8
OUTPUTS = "--outputs=score,loss,init,train"
FEATURES = {"user": 20_001, "shop": 10}
USER_TABLE_BYTES = FEATURES["user"] * 16 * 4


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("cluster"), workers=2, parameter_servers=2) as running:
        yield running


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "recommender.pb"
    write_graph(recommender(TABLES), path)
    return path


def train(*workers, steps=6):
    """The workers take turns. Returns the scores afterwards, which every weight bears on."""
    workers[0].run("init")
    for step in range(steps):
        workers[step % len(workers)].run("train", batch(step, TABLES))
    return workers[-1].run("score:0", {"ids:0": batch(0, TABLES)["ids:0"]})


@pytest.mark.parametrize("flags", [[], ["--no-fuse"], ["--strategy=balanced"]], ids=["star", "unfused", "balanced"])
def test_training_gives_the_very_weights_of_one_process(cli, cluster, model, tmp_path, flags):
    report = cli("partition", model, "-o", tmp_path / "out.pb", "--cluster", cluster.file, OUTPUTS, *flags)["partition"]
    np.testing.assert_array_equal(train(load_graph(tmp_path / "out.pb", cluster.targets[0])), train(load_graph(model)))
    if not flags:
        assert report["transfers_after"] < report["transfers_before"] / 2
        first, second = (task["bytes"] for task in report["tasks"] if "ps" in task["device"])
        assert abs(first - second) < 0.2 * first


def test_two_workers_share_the_servers(cli, cluster, model, tmp_path):
    workers = []
    for index, target in enumerate(cluster.targets):
        cli(
            "partition",
            model,
            "-o",
            out := tmp_path / f"{index}.pb",
            "--cluster",
            cluster.file,
            OUTPUTS,
            "--worker",
            index,
        )
        assert f"/job:worker/task:{1 - index}" not in {node.device for node in read_graph(out).node}
        workers.append(load_graph(out, target))
    np.testing.assert_array_equal(train(*workers), train(load_graph(model)))


def test_a_table_too_large_for_one_server_is_sharded_and_trains(cli, cluster, tmp_path):
    write_graph(recommender(1, rows=5001), tmp_path / "in.pb")
    flags = ["--cluster", cluster.file, OUTPUTS, "--memory-limit"]
    assert "cannot be met" in cli.error(
        "partition", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags, "100kB", status=1
    )
    report = cli("partition", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags, "200kB")["partition"]
    assert report["sharded"] == {"table_0": 2}
    assert max(task["bytes"] for task in report["tasks"]) <= 200_000
    scores = []
    for loaded in (load_graph(tmp_path / "in.pb"), load_graph(tmp_path / "out.pb", cluster.targets[0])):
        loaded.run("init")
        for step in (0, 1, 0):
            loaded.run("train", batch(step, 1, 5001))
        scores.append(loaded.run("score:0", batch(0, 1, 5001)))
    assert_close(*scores, 1e-6)


@pytest.mark.parametrize("updates", [np.float32(2), normal(2, 2, 8)], ids=["one number", "rows"])
def test_a_sharded_table_takes_a_scatter(cli, cluster, tmp_path, updates):
    with tf.Graph().as_default() as graph:
        table = v1.get_variable("table", [4000, 8], initializer=v1.zeros_initializer(), use_resource=True)
        ids = v1.placeholder(tf.int32, [None, 2], "ids")
        tf.raw_ops.ResourceScatterAdd(resource=table.handle, indices=ids, updates=updates, name="add")
        tf.identity(tf.gather(table, ids), "rows")
        v1.variables_initializer([table], name="init")
    write_graph(graph.as_graph_def(), tmp_path / "in.pb")
    flags = ["--cluster", cluster.file, "--outputs=rows,add,init", "--memory-limit=100kB"]
    assert cli("partition", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags)["partition"]["sharded"]
    loaded, feeds = load_graph(tmp_path / "out.pb", cluster.targets[0]), {"ids:0": [[0, 3999], [2000, 7]]}
    loaded.run("init")
    loaded.run("add", feeds)
    np.testing.assert_array_equal(loaded.run("rows:0", feeds), np.broadcast_to(updates, (2, 2, 8)))


@pytest.mark.parametrize("flags", [[], ["--memory-limit=100kB"]], ids=["whole", "sharded"])
def test_a_saved_model_restores_onto_its_tasks_from_the_original_checkpoint(cli, cluster, tmp_path, flags):
    module = tf.Module()
    module.table, module.weights = tf.Variable(normal(4000, 8)), tf.Variable(normal(8, 3))
    serve = tf.function(lambda ids: {"y": tf.gather(module.table, ids) @ module.weights})
    tf.saved_model.save(
        module, str(tmp_path / "in"), serve.get_concrete_function(tf.TensorSpec([None, None], tf.int32))
    )
    cli("partition", tmp_path / "in", "-o", tmp_path / "out", "--cluster", cluster.file, *flags)
    assert all("ps" in node.device for node in read_graph(tmp_path / "out").node if node.op == "RestoreV2")
    ids = [[0, 3999], [2000, 7]]
    with session(target=cluster.targets[0]) as loaded, loaded.graph.as_default():
        meta_graph = v1.saved_model.load(loaded, ["serve"], str(tmp_path / "out"))
        v1.train.Saver(saver_def=meta_graph.saver_def).restore(loaded, str(tmp_path / "in/variables/variables"))
        signature = meta_graph.signature_def["serving_default"]
        got = loaded.run(signature.outputs["y"].name, {signature.inputs["ids"].name: ids})
    assert_close(got, load_signature(tmp_path / "in")(ids=ids)["y"])
    assert cli("verify", tmp_path / "in", tmp_path / "out", "--cluster", cluster.file)["check"]["status"] == "passed"


def test_random_graphs_with_loops_and_branches_are_bit_equal(cli, cluster, tmp_path, seeds):
    fused = 0
    for seed in seeds[: len(seeds) // 3]:
        graph = RandomGraph(seed, tmp_path / "in.pb", size=60, constants=0.05)
        trials = [graph.feeds(3) | {"p:0": taken} for taken in (True, False)]
        outputs = sorted(set.intersection(*(set(graph.answers(feeds, graph.outputs)) for feeds in trials)))
        graph_def = read_graph(tmp_path / "in.pb")
        graph_def.node.add(name="all", op="IdentityN", input=outputs).attr["T"].list.type.extend(
            graph.session.graph.get_tensor_by_name(name).dtype.as_datatype_enum for name in outputs
        )
        write_graph(graph_def, tmp_path / "in.pb")
        flags = ["--cluster", cluster.file, "--strategy=balanced", "--inputs=x,y,n,p", "--force"]
        cli("partition", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--outputs=^all", *flags)
        fused += any(node.name.startswith("tfgraft_receive") for node in read_graph(tmp_path / "out.pb").node)
        with load_graph(tmp_path / "out.pb", cluster.targets[0]) as placed:
            for feeds in trials:
                got = placed.run([f"all:{i}" for i in range(len(outputs))], feeds)
                assert_close(got, list(graph.answers(feeds, outputs).values()), 0, f"seed {seed}")
    assert fused > 0


def test_stages_give_the_parts_of_a_ragged_output(cli, cluster, tmp_path):
    def serve(x):
        return {"doubled": 2 * x, "rows": tf.RaggedTensor.from_row_lengths(x, [1, 2])}

    tf.saved_model.save(tf.Module(), str(tmp_path / "in"), tf.function(serve).get_concrete_function(tf.TensorSpec([3])))
    flags = "--cluster", cluster.file, "--emit-subgraphs", tmp_path / "stages"
    cli("partition", tmp_path / "in", "-o", tmp_path / "out", *flags)
    with Stages(tmp_path / "stages", tmp_path / "out") as stages:
        answer = stages.run(x=np.float32([1, 2, 3]))
    assert answer["doubled"].tolist() == [2, 4, 6]
    assert [part.tolist() for part in answer["rows"]] == [[1, 2, 3], [0, 1, 3]]


def test_the_stages_run_alone_and_match(cli, cluster, model, tmp_path):
    cli(
        "partition",
        model,
        "-o",
        tmp_path / "out.pb",
        "--cluster",
        cluster.file,
        OUTPUTS,
        "--emit-subgraphs",
        tmp_path / "stages",
    )
    manifest = json.loads((tmp_path / "stages/manifest.json").read_text())
    assert all(earlier < index for index, stage in enumerate(manifest["stages"]) for earlier in stage["after"])
    with Stages(tmp_path / "stages") as stages:
        stages.fetch(["init"])
        with pytest.raises(tfgraft.BadInputError, match=r"without the feeds \['clicked:0'"):
            stages.fetch(["train"], {"ids:0": batch(0, TABLES)["ids:0"]})
        with pytest.raises(tfgraft.BadInputError, match=r"no stage computes \['hidden'"):
            stages.fetch(["hidden:0"])
        for step in range(6):
            stages.fetch(["train"], batch(step, TABLES))
        [scores] = stages.fetch(["score:0"], {"ids:0": batch(0, TABLES)["ids:0"]})
    np.testing.assert_array_equal(scores, train(load_graph(model)))


def state_of(keras_model):
    return [variable.numpy() for variable in (*keras_model.variables, *keras_model.optimizer.variables)]


@pytest.mark.filterwarnings("error:each step sends")
@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        ("adagrad", {}),
        ("adagrad", {"memory_limit": 3 * USER_TABLE_BYTES // 2, "distinct_ids": "always"}),
        ("adam", {"memory_limit": 2 * USER_TABLE_BYTES}),
    ],
    ids=["adagrad", "adagrad sharded", "adam sharded"],
)
def test_a_keras_model_trains_to_the_weights_of_one_process(cluster, tmp_path, optimizer, options):
    model = example.recommender(
        FEATURES, keras.optimizers.get({"class_name": optimizer, "config": {"learning_rate": 0.1}})
    )
    report = tfgraft.partition(model, tmp_path / "out", cluster=cluster.file, signature="train", **options)["partition"]
    assert len(report["sharded"]) == ("memory_limit" in options)
    assert (report["distinct_lookups"] > 0) == ("distinct_ids" in options)
    batches = [example.batch(step, FEATURES, 30 + step) for step in range(4)]
    losses = [model.train_on_batch(*each) for each in batches]
    expected = state_of(model)
    for variable in (*model.variables, *model.optimizer.variables):
        variable.assign(np.zeros(variable.shape))
    with PartitionedModel(tmp_path / "out", cluster.targets[0]) as trainer:
        before = cluster.bytes_on_link(("worker", 0))
        assert [trainer.run("train", **x, label=y)["loss"] for x, y in batches] == pytest.approx(losses, 1e-5)
        if before is not None:
            assert cluster.bytes_on_link(("worker", 0)) - before < USER_TABLE_BYTES / 2
        trainer.copy_weights_to(model)
    assert_close(state_of(model), expected, 1e-5)


@pytest.fixture
def dtype_policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


def regressor(optimizer, constraint=None):
    inputs = {name: keras.Input([], dtype="int64", name=name) for name in FEATURES}
    vectors = [
        keras.layers.Embedding(FEATURES[name], 16, embeddings_constraint=constraint)(inputs[name]) for name in inputs
    ]
    model = keras.Model(inputs, keras.layers.Dense(1, dtype="float32")(keras.layers.Concatenate()(vectors)))
    model.compile(optimizer, "mse", jit_compile=False)
    return model


def assert_trains_sharded(cluster, folder, model):
    """Under mixed_float16 the third batch has labels so large that its gradients overflow."""
    model.optimizer.build(model.trainable_variables)
    copies = sum(tuple(each.shape) == (FEATURES["user"], 16) for each in (*model.variables, *model.optimizer.variables))
    limit = copies * USER_TABLE_BYTES * 3 // 4
    report = tfgraft.partition(model, folder, cluster=cluster.file, signature="train", memory_limit=limit)["partition"]
    assert list(report["sharded"].values()) == [2]
    batches = [example.batch(step % 4, FEATURES, 30 + step % 4) for step in range(6)]
    if model.dtype_policy.name == "mixed_float16":
        batches[2] = batches[2][0], batches[2][1] * 1e6
    losses = [model.train_on_batch(*each) for each in batches]
    expected = state_of(model)
    for variable in (*model.variables, *model.optimizer.variables):
        variable.assign(np.zeros(variable.shape))
    with PartitionedModel(folder, cluster.targets[0]) as trainer:
        before = cluster.bytes_on_link(("worker", 0))
        assert [trainer.run("train", **x, label=y)["loss"] for x, y in batches] == pytest.approx(losses, 1e-5)
        if before is not None:
            assert cluster.bytes_on_link(("worker", 0)) - before < USER_TABLE_BYTES / 2
        trainer.copy_weights_to(model)
    assert_close(state_of(model), expected, 1e-5)


@pytest.mark.filterwarnings("error:each step sends")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "global_clipnorm": 0.1}),
        ("Adagrad", {}),
        ("Adam", {}),
        ("AdamW", {"amsgrad": True}),
        ("RMSprop", {}),
        ("Adagrad", {"use_ema": True, "ema_overwrite_frequency": 2}),
        ("Adam", {"gradient_accumulation_steps": 2}),
    ],
)
def test_a_sharded_table_trains_under_loss_scaling(cluster, tmp_path, dtype_policy, name, options):
    dtype_policy("mixed_float16")
    model = regressor(getattr(keras.optimizers, name)(0.01, **options), keras.constraints.MaxNorm(0.1, axis=1))
    assert_trains_sharded(cluster, tmp_path / "out", model)
    assert model.optimizer.dynamic_scale.numpy() == model.optimizer.initial_scale / 2, "one step is skipped"
    nodes = {node.name: node for node in read_graph(tmp_path / "out").node}
    overflow_checks = [node for node in nodes.values() if node.op == "TensorScatterUpdate"]
    assert {nodes[node.input[0]].op for node in overflow_checks} <= {"OnesLike"}, "none is as large as a table"


@pytest.mark.filterwarnings("error:each step sends")
@pytest.mark.parametrize(
    ("name", "options", "constraint"),
    [
        ("Adagrad", {}, keras.constraints.UnitNorm(axis=-1)),
        ("Adam", {}, keras.constraints.MinMaxNorm(0.1, 0.12, rate=0.5, axis=[1])),
        ("SGD", {}, keras.constraints.NonNeg()),
        ("SGD", {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 4}, None),
        ("Adagrad", {"gradient_accumulation_steps": 4}, None),
    ],
)
def test_a_sharded_table_is_constrained_averaged_and_accumulated(cluster, tmp_path, name, options, constraint):
    model = regressor(getattr(keras.optimizers, name)(0.1, **options), constraint)
    assert_trains_sharded(cluster, tmp_path / "out", model)


@pytest.mark.parametrize("axis", [0, -2, [0, 1]])
def test_a_constraint_across_rows_is_not_sharded(cluster, tmp_path, axis):
    model = regressor("sgd", keras.constraints.MaxNorm(0.1, axis=axis))
    with pytest.raises(tfgraft.CheckError, match=r"\(Sum\) keeps it from being sharded by rows"):
        tfgraft.partition(model, tmp_path / "out", cluster=cluster.file, signature="train", memory_limit="1MB")


def test_a_sharded_table_is_read_and_written_in_a_branch_with_results(cli, cluster, tmp_path):
    module = tf.Module()
    module.table = tf.Variable(normal(4000, 8))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.bool)], autograph=False)
    def step(ids, adds):
        def add():
            module.table.scatter_add(tf.IndexedSlices(2.0, ids))
            return tf.gather(module.table, ids), 1

        before = tf.gather(module.table, ids)
        rows, count = tf.cond(adds, add, lambda: (before, 0))
        return {"before": before, "rows": rows, "count": count, "after": tf.gather(module.table, ids)}

    tf.saved_model.save(module, str(tmp_path / "in"), step)
    words = ["partition", tmp_path / "in", "-o", tmp_path / "out", "--cluster", cluster.file, "--memory-limit=100kB"]
    assert "only without --emit-subgraphs" in cli.error(*words, "--emit-subgraphs", tmp_path / "stages", status=1)
    assert cli(*words)["partition"]["sharded"]
    with PartitionedModel(tmp_path / "out", cluster.targets[0]) as loaded:
        for adds in (False, True, True, False):
            assert_close(loaded.run(ids=[3999, 0, 7], adds=adds), step([3999, 0, 7], adds), 0)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_labels_keep_32_bits_under_a_mixed_policy(cluster, tmp_path, dtype_policy, policy):
    dtype_policy(policy)
    x = keras.Input([3], name="x")
    a, b = keras.layers.Dense(1)(x), keras.layers.Dense(2)(x)
    narrow = np.ones([2, 1], "float16")
    cases = [(a, None), ([a, b], None), ({"a": a, "b": b}, None), (a, (normal(2, 3), narrow, narrow[:, 0]))]
    for outputs, example_batch in cases:
        model = keras.Model(x, outputs)
        model.compile("sgd", keras.tree.map_structure(lambda _: "mae", outputs), jit_compile=False)
        tfgraft.partition(model, tmp_path / "out", cluster=cluster.file, batch=example_batch, force=True)
        inputs = parse_saved_model(str(tmp_path / "out")).meta_graphs[0].signature_def["train"].inputs
        assert {tf.as_dtype(each.dtype) for each in inputs.values()} == {tf.float32}


def test_the_unused_copies_of_saved_weights_take_no_room(cluster, tmp_path):
    model = example.recommender(FEATURES, "sgd")
    specs = {name: tf.TensorSpec([None], tf.int64, name) for name in FEATURES}
    tf.saved_model.save(model, str(tmp_path / "in"), tf.function(model.call).get_concrete_function(specs))
    report = tfgraft.partition(tmp_path / "in", tmp_path / "out", cluster=cluster.file)["partition"]
    assert USER_TABLE_BYTES < sum(task["bytes"] for task in report["tasks"]) < 1.1 * USER_TABLE_BYTES


def test_32_bit_ids_in_bags_need_only_their_rows(cluster, tmp_path):
    """Keras casts these ids inside the branch in which Adagrad divides."""
    model = keras.Sequential([keras.Input([3], dtype="int32"), keras.layers.Embedding(4000, 8), keras.layers.Dense(1)])
    model.compile("adagrad", "mse")
    report = tfgraft.partition(model, tmp_path / "out", cluster=cluster.file, memory_limit="200kB")["partition"]
    assert list(report["sharded"].values()) == [2]
    assert not [each for each in report["whole_transfers"] if "embeddings" in each["variable"]]


def test_a_second_worker_joins_and_a_checkpoint_resumes(cluster, tmp_path):
    words = keras.Input([2], dtype="string", name="words")
    vectors = keras.layers.Embedding(4000, 8)(keras.layers.StringLookup(vocabulary=["a", "b"])(words))
    model = keras.Model(words, keras.layers.Dense(3, "softmax")(keras.layers.Flatten()(vectors)))
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
    for index in range(2):
        tfgraft.partition(model, tmp_path / str(index), cluster=cluster.file, worker=index, memory_limit="100kB")
    x, y = [["a", "b"], ["c", "a"]], [2, 0]
    with PartitionedModel(tmp_path / "0", cluster.targets[0]) as first:
        first.run("train", words=x, label=y)
        first.save(tmp_path / "checkpoint")
        with PartitionedModel(tmp_path / "1", cluster.targets[1], restore=False) as second:
            loss = second.run("train", words=x, label=y)["loss"]
        first.restore(tmp_path / "checkpoint")
        assert first.run("train", words=x, label=y)["loss"] == loss
        first.copy_weights_to(model)
        assert model.optimizer.iterations.numpy() == 2
        assert_close(first.run(words=x)["output_0"], model(tf.constant(x)))
        with pytest.raises(tfgraft.BadInputError, match=r"takes \['label', 'words'\], not \['words'\]"):
            first.run("train", words=x)
        with pytest.raises(tfgraft.BadInputError, match="has the shape"):
            first.copy_weights_to(example.recommender(FEATURES, "sgd"))


def test_a_step_that_sends_a_whole_table_is_warned_of(cluster, tmp_path):
    class Penalized(keras.Model):
        def __init__(self):
            super().__init__()
            self.table = keras.layers.Embedding(500, 4, embeddings_regularizer="l2")

        def call(self, ids):
            return self.table(ids)

    model, ids = Penalized(), np.arange(3)
    model.compile("sgd", "mse")
    with pytest.warns(UserWarning, match="each step sends .* as large as all of .*embeddings"):
        report = tfgraft.partition(model, tmp_path / "out", cluster=cluster.file, batch=(ids, normal(3, 4)))
    assert [each["bytes"] for each in report["partition"]["whole_transfers"]] == [500 * 4 * 4]
    with pytest.warns(UserWarning, match="only serves.*give batch="):
        tfgraft.partition(model, tmp_path / "serving", cluster=cluster.file)


def test_the_dense_layers_of_a_partitioned_model_run_on_the_engine(cluster, tmp_path):
    model = example.recommender(FEATURES, "sgd")
    out, folder = tmp_path / "out", tmp_path / "stages"
    options = {"memory_limit": "1MB", "signature": "serving_default", "emit_subgraphs": folder}
    report = tfgraft.partition(model, out, cluster=cluster.file, compile=True, **options)
    assert report["partition"]["sharded"]
    assert report["offload"]["work_share"] == 1
    devices = {op: {node.device for node in read_graph(out).node if node.op == op} for op in ops(out)}
    assert devices["TfGraftCluster"] == {"/job:worker/task:0"}
    assert devices["ResourceGather"] == {"/job:ps/task:0", "/job:ps/task:1"}
    x, _ = example.batch(0, FEATURES)
    servers = {
        f"/job:ps/task:{i}": f"grpc://{each}" for i, each in enumerate(json.loads(cluster.file.read_text())["ps"])
    }
    for load in (lambda: Stages(folder, out, servers), lambda: PartitionedModel(out, cluster.targets[0])):
        with load() as loaded:
            assert_close(loaded.run(**x)["output_0"], model(x))
            for change in (0.5, np.inf, 1e30):
                with pytest.raises(tfgraft.BadInputError, match="takes int64, which cannot hold"):
                    loaded.run(**x | {"user": x["user"] + change})
    with pytest.raises(tfgraft.BadInputError, match="the key 'ps0', which is not a task"):
        Stages(folder, out, {"ps0": servers["/job:ps/task:0"]})
    with Stages(folder, out, servers, restore=False) as joined:
        assert_close(joined.run(**x)["output_0"], model(x))


def test_a_checkpoint_that_would_renew_only_the_tables_is_refused(cluster, tmp_path):
    model = example.recommender(FEATURES, "sgd")
    model.export(tmp_path / "in", verbose=False)
    tfgraft.partition(tmp_path / "in", tmp_path / "out", cluster=cluster.file, compile=True)
    with PartitionedModel(tmp_path / "out", cluster.targets[0]) as loaded:
        with pytest.raises(tfgraft.BadInputError, match="would restore only part of the model"):
            loaded.restore(tmp_path / "in/variables/variables")
        loaded.save(tmp_path / "own")
        loaded.restore(tmp_path / "own")


def test_a_checkpoint_that_does_not_fit_changes_nothing(cluster, tmp_path):
    tfgraft.partition(example.recommender(FEATURES, "sgd"), tmp_path / "out", cluster=cluster.file, memory_limit="1MB")

    def write(name, values):
        tensors = [tf.constant(each) for each in values.values()]
        tf.raw_ops.SaveV2(
            prefix=str(tmp_path / name), tensor_names=list(values), shape_and_slices=[""] * len(values), tensors=tensors
        )
        return tmp_path / name

    with PartitionedModel(tmp_path / "out", cluster.targets[0]) as loaded:
        before = loaded.variables()
        newer = {key: value + np.ones_like(value) for key, value in before.items()}
        table = max(newer, key=lambda key: newer[key].size)
        bias = next(key for key, value in newer.items() if value.shape == (32,))
        cut_short = write("short", newer)
        data = tmp_path / "short.data-00000-of-00001"
        data.write_bytes(data.read_bytes()[:-4])
        for prefix, cause in [
            (tmp_path / "missing", "there is no checkpoint"),
            (write("fewer", {key: value for key, value in newer.items() if key != bias}), "lacks"),
            (write("longer", newer | {table: normal(30_000, 16)}), r"with the shape \(30000, 16\)"),
            (write("wider", newer | {bias: normal(33)}), r"with the shape \(33,\)"),
            (write("double", newer | {bias: np.zeros(32)}), "as float64"),
            (cut_short, "a task cannot read"),
        ]:
            with pytest.raises(tfgraft.BadInputError, match=cause):
                loaded.restore(prefix)
            np.testing.assert_equal(loaded.variables(), before)
        (tmp_path / "elsewhere").mkdir()
        (tmp_path / "elsewhere/link").symlink_to(tmp_path / "out")
        write("newer", newer)
        loaded.restore(tmp_path / "elsewhere/link/../newer")
        np.testing.assert_equal(loaded.variables(), newer)


def test_a_checkpoint_of_another_compiled_model_is_refused(cluster, tmp_path):
    for name in ("first", "second"):
        tfgraft.partition(example.recommender(FEATURES, "sgd"), tmp_path / name, cluster=cluster.file, compile=True)
    with PartitionedModel(tmp_path / "first", cluster.targets[0]) as first:
        first.save(tmp_path / "checkpoint")
    with PartitionedModel(tmp_path / "second", cluster.targets[0]) as second:
        with pytest.raises(tfgraft.BadInputError, match="is a checkpoint of another model"):
            second.restore(tmp_path / "checkpoint")
        assert len(second.variables()) == len(FEATURES)


def test_a_variable_too_large_to_send_is_refused(cluster, tmp_path, monkeypatch):
    tfgraft.partition(example.recommender(FEATURES, "sgd"), tmp_path / "out", cluster=cluster.file)
    with PartitionedModel(tmp_path / "out", cluster.targets[0]) as loaded:
        at_once = loaded.variables()
        monkeypatch.setattr("tfgraft.cluster._model.MESSAGE_LIMIT_BYTES", USER_TABLE_BYTES + 1)
        np.testing.assert_equal(loaded.variables(), at_once)
        monkeypatch.setattr("tfgraft.cluster._model.MESSAGE_LIMIT_BYTES", USER_TABLE_BYTES)
        for call in (loaded.variables, lambda: loaded.save(tmp_path / "checkpoint")):
            with pytest.raises(tfgraft.BadInputError, match="more than it can send"):
                call()


def test_labels_of_two_kinds_are_not_guessed(cluster, tmp_path):
    x = keras.Input([4], name="x")
    model = keras.Model(x, {"kind": keras.layers.Dense(3, "softmax")(x), "price": keras.layers.Dense(1)(x)})
    model.compile("sgd", {"kind": keras.losses.SparseCategoricalCrossentropy(name="kind"), "price": "mse"})
    with pytest.raises(tfgraft.BadInputError, match=r"give batch=.*only some of its losses"):
        tfgraft.partition(model, tmp_path / "out", cluster=cluster.file, signature="train")
    inputs, labels = normal(2, 4), {"kind": np.array([2, 0]), "price": normal(2, 1)}
    tfgraft.partition(model, tmp_path / "out", cluster=cluster.file, batch=(inputs, labels))
    with PartitionedModel(tmp_path / "out", cluster.targets[0]) as trainer:
        loss = trainer.run("train", x=inputs, label_kind=labels["kind"], label_price=labels["price"])["loss"]
    assert loss == pytest.approx(model.train_on_batch(inputs, labels, return_dict=True)["loss"], 1e-5)


def test_a_keras_model_whose_training_does_not_fit_still_serves(cluster, tmp_path):
    model = example.recommender(FEATURES, "adam")
    with pytest.warns(UserWarning, match="only serves.*--memory-limit"):
        tfgraft.partition(model, tmp_path / "out", cluster=cluster.file, memory_limit=USER_TABLE_BYTES)
    x, _ = example.batch(0, FEATURES)
    with PartitionedModel(tmp_path / "out", cluster.targets[0]) as loaded:
        assert_close(loaded.run(**x)["output_0"], model(x))


def test_a_table_is_looked_up_with_16_bit_ids(cli, cluster, tmp_path):
    values = normal(40_000, 2)
    with graph_file(tmp_path / "in.pb"):
        table = v1.get_variable("table", initializer=values, use_resource=True)
        ids = v1.placeholder(tf.int16, [None], "ids")
        whole = tf.raw_ops.ReadVariableOp(resource=table.handle, dtype=tf.float32)
        tf.raw_ops.GatherV2(params=whole, indices=ids, axis=0, name="rows")
        v1.variables_initializer([table], name="init")
    cli("partition", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--cluster", cluster.file, "--outputs=rows,init")
    assert "ResourceGather" in ops(tmp_path / "out.pb")
    loaded = load_graph(tmp_path / "out.pb", cluster.targets[0])
    loaded.run("init")
    np.testing.assert_array_equal(loaded.run("rows:0", {"ids:0": [0, 32_767]}), values[[0, 32_767]])


def test_a_table_with_two_handles_is_not_sharded(cli, cluster, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        ids = v1.placeholder(tf.int32, [None], "ids")
        read, written = (tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[4000, 8], shared_name="t") for _ in range(2))
        tf.raw_ops.ResourceGather(resource=read, indices=ids, dtype=tf.float32, name="rows")
        tf.raw_ops.AssignVariableOp(resource=written, value=tf.zeros([4000, 8]), name="init")
    flags = ["--cluster", cluster.file, "--outputs=rows,init", "--memory-limit=100kB"]
    error = cli.error("partition", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags, status=1)
    assert "several handles share the name 't'" in error


def test_without_namespaces_the_servers_run_on_loopback(tmp_path, monkeypatch):
    monkeypatch.setattr("local_network.succeeds", lambda command: False)
    with local_cluster(tmp_path, workers=1, parameter_servers=0) as alone, session(target=alone.targets[0]) as client:
        assert alone.network == "loopback"
        assert [device.name for device in client.list_devices()] == ["/job:worker/replica:0/task:0/device:CPU:0"]


def test_authored_devices_are_kept_completed_or_replaced(cli, cluster, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        x = v1.placeholder(tf.float32, [None, 100], "x")
        for name, device in {"kept": "/job:ps/task:1", "partial": "/job:ps", "stale": "/job:localhost/task:0"}.items():
            with tf.device(device):
                x = tf.sin(x, name)
        with tf.device("/job:ps/task:1"):
            wide = tf.cos(x)
        tf.reduce_sum(wide, 1, name="shrinks")
    done = cli.attempt("partition", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--cluster", cluster.file)
    assert "'/job:localhost/task:0'" in done.stderr
    devices = {node.name: node.device for node in read_graph(tmp_path / "out.pb").node}
    assert [devices[name] for name in ("kept", "partial", "stale", "shrinks")] == [
        f"/job:{job}/task:{task}" for job, task in [("ps", 1), ("ps", 0), ("worker", 0), ("ps", 1)]
    ]


def test_large_tensors_are_left_alone(cli, cluster, model, tmp_path):
    cli(
        "partition",
        model,
        "-o",
        tmp_path / "out.pb",
        "--cluster",
        cluster.file,
        "--outputs=score",
        f"--inputs=ids=50000x{TABLES}",
    )
    assert "Pack" not in ops(tmp_path / "out.pb")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"worker": ["a:1"]}', "no job 'ps'"),
        ('{"ps": ["a:1"]}', "no job 'worker'"),
        ('{"worker": ["a"], "ps": ["b:1"]}', "'a', which is not host:port"),
        ('{"worker": ["a:1"], "ps": ["a:1"]}', "two tasks"),
        ('{"worker": ', "line 1"),
    ],
)
def test_a_bad_cluster_file(cli, model, tmp_path, text, cause):
    (tmp_path / "cluster.json").write_text(text)
    assert cause in cli.error(
        "partition", model, "-o", tmp_path / "out.pb", "--cluster", tmp_path / "cluster.json", OUTPUTS
    )


def partition_for_task(cli, model, folder, entries):
    config = {"cluster": {"worker": ["a:1", "b:1"], "ps": ["c:1"]}, **entries}
    (folder / "config.json").write_text(json.dumps(config))
    return cli("partition", model, "-o", folder / "out.pb", "--cluster", folder / "config.json", OUTPUTS)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"task": {"type": "worker", "idx": 1}}, "the unknown key 'idx'"),
        ({"task": "worker"}, "must be an object"),
        ({"task": {"index": 1}}, "no 'type'"),
        ({"task": {"type": "wroker", "index": 1}}, '"wroker", which is not a job'),
        ({"task": {"type": "ps", "index": 1}}, "job 'ps' has no task 1"),
        ({"task": {"type": "worker", "index": 0.5}}, "the index 0.5"),
        ({"tasks": {"type": "worker", "index": 1}}, "'tasks' has a type and an index"),
    ],
)
def test_a_tf_config_with_a_bad_task(cli, model, tmp_path, entries, cause):
    error = partition_for_task(cli.error, model, tmp_path, entries)
    assert "config.json" in error
    assert cause in error


@pytest.mark.parametrize(
    ("task", "worker"),
    [({"type": "worker", "index": "1", "trial": "7", "cloud": "x"}, 1), ({"type": "evaluator", "index": 0}, 0)],
)
def test_a_tf_config_as_cloud_trainers_write_it(cli, model, tmp_path, task, worker):
    tasks = partition_for_task(cli, model, tmp_path, {"task": task})["partition"]["tasks"]
    assert [each["device"] for each in tasks if each["nodes"]] == ["/job:ps/task:0", f"/job:worker/task:{worker}"]


def test_a_tf_config_as_windows_saves_it(cli, model, tmp_path):
    config = {"cluster": {"worker": ["a:1", "b:1"], "ps": ["c:1"]}, "task": {"type": "worker", "index": 1}}
    (tmp_path / "config.json").write_text(json.dumps(config, indent=1), encoding="utf-8-sig", newline="\r\n")
    report = cli("partition", model, "-o", tmp_path / "out.pb", "--cluster", tmp_path / "config.json", OUTPUTS)
    assert [task["nodes"] > 0 for task in report["partition"]["tasks"]] == [True, False, True]


def test_a_killed_server_is_an_error_and_not_a_hang(cli, cluster, model, tmp_path):
    """Last, since the cluster does not recover."""
    cli("partition", model, "-o", tmp_path / "out.pb", "--cluster", cluster.file, OUTPUTS)
    worker = load_graph(tmp_path / "out.pb", cluster.targets[0])
    train(worker, steps=1)
    cluster.servers["ps", 1].kill()
    cluster.servers["ps", 1].wait()
    with pytest.raises((tf.errors.UnavailableError, tf.errors.AbortedError)):
        worker.run("train", batch(0, TABLES), v1.RunOptions(timeout_in_ms=60_000))
