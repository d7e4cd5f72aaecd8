"""Partitioned models on real servers, which listen on 127.0.0.1 only."""

import json

import numpy as np
import pytest
import tensorflow as tf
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
from train_recommender import batch, recommender

TABLES = 8
OUTPUTS = "--outputs=score,loss,init,train"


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
    stages = json.loads((tmp_path / "stages/manifest.json").read_text())["stages"]
    tasks = {stage["task"]: session() for stage in stages}
    for index, stage in enumerate(stages):
        assert all(earlier < index for earlier in stage["after"])
        with tasks[stage["task"]].graph.as_default():
            tf.import_graph_def(read_graph(tmp_path / "stages" / stage["file"]), name=str(index))

    class Driver:
        def run(self, fetch, feeds=()):
            values = dict(feeds)
            for index, stage in enumerate(stages):
                if fetch.split(":")[0] in stage["needed_by"]:
                    given = {f"{index}/{each['placeholder']}": values[each["tensor"]] for each in stage["inputs"]}
                    wanted = [[f"{index}/{name}" for name in stage[key]] for key in ("outputs", "targets")]
                    values |= zip(stage["outputs"], tasks[stage["task"]].run(wanted, given)[0], strict=True)
            return values.get(fetch)

    np.testing.assert_array_equal(train(Driver()), train(load_graph(model)))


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
