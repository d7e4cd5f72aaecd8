"""--html, in Chromium."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from playwright.sync_api import sync_playwright
from stock import dense, graph_file, normal, read_graph, v1, write_graph


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(cli, browser, tmp_path):
    """Runs a command and opens its page, which must raise no error and load nothing else."""
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda request: request.url.endswith("page.html") or problems.append(request.url))

    def show(*words):
        cli(*words, "--html", tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show
    page.close()
    assert problems == []


@pytest.fixture
def model(tmp_path):
    with graph_file(tmp_path / "in.pb"):
        x = v1.placeholder(tf.float32, [None, 40], "x")
        for name in ("encoder", "decoder"):
            with tf.name_scope(name):
                x = tf.math.bessel_i0e(tf.nn.relu(dense(x, 40, name="product")), name="rare")
    return tmp_path / "in.pb"


def find(page, words):
    page.fill("#search", words)
    page.locator("#results button").first.click()
    return page.inner_text("#details")


def test_scopes_open_and_nodes_tell_their_shapes_and_reasons(show, model, tmp_path):
    page = show("compile", model, "-o", tmp_path / "out.pb", "--no-verify")
    assert page.locator("#legend span").all_inner_texts() == ["native (6)", "TensorFlow (2)"]
    assert (page.locator(".folded").count(), page.locator(".node").count()) == (2, 1)
    page.locator(".folded", has_text="encoder").click()
    page.locator(".node", has_text="BesselI0e").click()
    assert "float32[d1,40]" in page.inner_text("#details")
    assert "In TensorFlow: the backend does not take the op" in page.inner_text("#details")
    page.locator(".heading").click()
    assert page.locator(".node").count() == 1
    assert "offloaded to native" in find(page, "DECODER matmul")
    assert page.locator(".selected title").text_content() == "decoder/product"


def test_each_command_colours_by_what_it_decides(show, model, tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps({"worker": ["a:1", "b:1"]}))
    out = ["-o", tmp_path / "out.pb", "--force"]
    for words, legend in (
        (["inspect", "--backend=xla"], "xla"),
        (["precision", *out, "--to=float16", "--no-verify"], "float16"),
        (["partition", *out, "--cluster", tmp_path / "cluster.json", "--strategy=balanced"], "/job:worker/task:1"),
        (["optimize", *out], "float32"),
        (["restore", *out], "float32"),
    ):
        assert legend in show(*words, model).inner_text("#legend")


def test_layers_show_their_types_and_errors_beside_the_variants_tried(show, model, tmp_path):
    np.savez(tmp_path / "x.npz", x=normal(32, 40))
    flags = ["--backend=native", "--precision=auto", "--max-error=0.5", "--samples", tmp_path / "x.npz"]
    page = show("compile", model, "-o", tmp_path / "out.pb", *flags)
    assert page.input_value("#colouring") == "layer type"
    assert page.locator("#plot .kept").count() == 1
    assert "% of the squared error" in page.inner_text("#layers")


def test_a_loop_body_is_a_scope(show, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        x = v1.placeholder(tf.float32, [None, 4], "x")
        tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h @ normal(4, 4))), [0, x])
    assert "in the function" in find(show("inspect", tmp_path / "in.pb"), "tanh")


def test_names_stay_text(show, model):
    hostile = "</script><img src=x onerror=alert(1)><!--{{data}}\"'&amp;"
    graph_def = read_graph(model)
    graph_def.node[-1].name = hostile
    write_graph(graph_def, model)
    page = show("inspect", model)
    assert hostile in find(page, "onerror")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("scoped", [False, True], ids=["flat", "scoped"])
def test_twenty_thousand_nodes_are_never_all_drawn(show, tmp_path, scoped):
    graph_def = v1.GraphDef()
    graph_def.node.add(name="x", op="Placeholder").attr["dtype"].type = 1
    for i in range(20_000):
        name = f"block{i // 1000}/layer{i // 10}/n{i}" if scoped else f"n{i}"
        graph_def.node.add(name=name, op="Sin", input=[graph_def.node[-1].name]).attr["T"].type = 1
    write_graph(graph_def, tmp_path / "in.pb")
    page = show("inspect", tmp_path / "in.pb")
    assert "n12344" in find(page, "n12345")
    assert page.locator(".selected").is_visible()
    assert page.locator(".node, .folded").count() < 200


def test_it_opens_on_the_whole_signature_with_loading_folded_away(show, tmp_path):
    module = tf.Module()
    pairs = [tf.lookup.KeyValueTensorInitializer([f"a{i}", "b"], [1.0, 2.0]) for i in range(30)]
    module.tables = [tf.lookup.StaticHashTable(each, 0.0) for each in pairs]
    serve = tf.function(lambda x: tf.stack([table[x] for table in module.tables], 1) @ normal(30, 2))
    tf.saved_model.save(module, tmp_path / "in", serve.get_concrete_function(tf.TensorSpec([None], tf.string, "x")))
    page = show("optimize", tmp_path / "in", "-o", tmp_path / "out")
    assert page.locator(".folded title", has_text="loading and saving").count() == 1
    assert page.locator(".folded title", has_text="30 × LookupTableFindV2").count() == 1  # noqa: RUF001
    assert page.locator(".node", has_text="MatMul").count() == 1
    assert page.evaluate("({ scrollWidth, clientWidth } = document.querySelector('main'), scrollWidth <= clientWidth)")
    assert "Rewrites" in page.locator("#summary th").all_inner_texts()
