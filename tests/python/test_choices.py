"""Ids, tokens and boxes are judged by what they mean: a near-tie may go either way, and a wrong model fails."""

import json

import numpy as np
import pytest
import tensorflow as tf
from stock import dense, graph_file, normal, run, v1

import tfgraft

LOOSELY = ["--metric=l2", "--max-error=0.05"]


@pytest.fixture
def verify(cli, tmp_path):
    """Checks `build(x, **changes)` against `build(x)`, which give outputs by name, and returns the report's check."""

    def check(build, x, *flags, **changes):
        for name, settings in (("original.pb", {}), ("changed.pb", changes)):
            with graph_file(tmp_path / name):
                outputs = build(v1.placeholder(x.dtype, [None, *x.shape[1:]], "x"), **settings)
                for key, value in outputs.items():
                    tf.identity(value, key)
        np.savez(tmp_path / "x.npz", x=x)
        files = [tmp_path / "original.pb", tmp_path / "changed.pb", "--samples", tmp_path / "x.npz"]
        done = cli.attempt("verify", *files, "--outputs", ",".join(outputs), "--json", *flags)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)["check"]

    return check


def judged(check):
    """The outputs that passed, though they differ element by element."""
    assert check["status"] == "passed", check
    return [output["output"].removesuffix(":0") for output in check["outputs"] if "judged" in output]


def noisy(weights, noise):
    return weights + np.float32(noise) * normal(*weights.shape, seed=9)


def retriever(x, noise=0.0, reverses=False, shift=0):
    _, rows = tf.math.top_k(x @ noisy(normal(32, 3000), noise), 60)
    names = tf.gather([f"item{i + shift}" for i in range(3000)], rows[:, :50])
    return {"names": names[:, ::-1] if reverses else names}


def test_ids_from_a_top_k_are_judged_as_sets(verify, tmp_path):
    x = normal(40, 32)
    check = verify(retriever, x, *LOOSELY, noise=0.02)
    assert judged(check) == ["names"]
    want, got = (run(tmp_path / name, "names:0", x=x) for name in ("original.pb", "changed.pb"))
    assert np.mean(want != got) > 0.3
    assert check["error"] == pytest.approx(1 - np.mean([np.isin(*rows) for rows in zip(got, want, strict=True)]))
    for fault in ({"noise": 0.2}, {"reverses": True}, {"shift": 1}):
        assert verify(retriever, x, *LOOSELY, **fault)["status"] == "failed", fault


def test_in_float32_only_near_ties_may_swap(verify):
    x = normal(200, 32)
    assert judged(verify(retriever, x, "--max-error=1e-3", noise=3e-5)) == ["names"]
    for fault in ({"noise": 3e-3}, {"reverses": True}, {"shift": 1}):
        assert verify(retriever, x, "--max-error=1e-3", **fault)["status"] == "failed", fault


def test_a_class_may_change_at_a_near_tie_but_not_where_scores_are_often_equal(verify):
    def classifier(x, lean=0.0):
        return {"y": tf.argmax(tf.nn.softmax(x + np.float32([0, lean, 0])), -1)}

    x = normal(20, 3)
    x[0] = [5e-6, 0, -1]
    assert judged(verify(classifier, x, "--max-error=1e-3", lean=1e-5)) == ["y"]
    assert verify(classifier, np.round(x), "--max-error=1e-3", lean=1e-5)["status"] == "failed"


def decoder(x, noise=0.0, errs_at=-1, echoes=1, scale=1.0):
    """Gives the prompt and 20 more tokens, and the largest logit of each."""
    words, mixing, logits_of = normal(500, 48), normal(48, 48) / 7, noisy(normal(48, 500), noise)
    mask = np.where(np.arange(500) % 3 == 0, 0, -1e9).astype("float32")

    def pick(state, token):
        state = tf.tanh(state @ mixing + tf.gather(words, token))
        logits = state @ logits_of + mask
        return state, tf.argmax(logits, -1, tf.int32)[:, None], tf.reduce_max(logits, -1, keepdims=True)

    def body(step, state, tokens, peaks):
        state, token, peak = pick(state, tokens[:, -1])
        token = tf.where(tf.equal(step, errs_at), (token + 3) % 498, token)
        return step + 1, state, tf.concat([tokens, token], 1), tf.concat([peaks, peak], 1)

    shapes = tuple(map(tf.TensorShape, ([], [None, 48], [None, None], [None, None])))
    *_, tokens, peaks = tf.while_loop(
        lambda step, *_: step < 20, body, (1, *pick(tf.gather(words, x[:, 0]), x[:, 1])), shapes
    )
    return {"tokens": tf.concat([x * echoes, tokens], 1), "peaks": peaks * scale}


def prompts(rows):
    return np.random.default_rng(0).integers(0, 500, [rows, 2], "int32")


def test_tokens_are_judged_by_the_logits_where_they_first_differ(verify, tmp_path):
    x = prompts(32)
    assert sorted(judged(verify(decoder, x, *LOOSELY, noise=0.02))) == ["peaks", "tokens"]
    want, got = (run(tmp_path / name, "tokens:0", x=x) for name in ("original.pb", "changed.pb"))
    assert np.mean(want != got) > 0.1
    for fault in ({"noise": 0.2}, {"errs_at": 19}, {"echoes": 0}, {"noise": 0.02, "scale": 1.1}):
        assert verify(decoder, x, *LOOSELY, **fault)["status"] == "failed", fault


def test_in_float32_a_token_may_differ_only_at_a_near_tie(verify):
    x = prompts(1000)
    assert "tokens" in judged(verify(decoder, x, "--max-error=1e-3", noise=1e-4))
    assert verify(decoder, x, "--max-error=1e-3", errs_at=19)["status"] == "failed"


def detector(x, noise=0.0, shift=0.0, next_class=0, reverses=False, most=30):
    corners = 500 * np.random.default_rng(0).random([400, 1, 2], "float32")
    boxes = np.concatenate([corners, corners + 40], -1) + tf.reshape(x @ normal(16, 1600), [-1, 400, 1, 4])
    scores = tf.sigmoid(tf.reshape(x @ noisy(normal(16, 1200), noise), [-1, 400, 3]) / 4 - 3)
    boxes, scores, classes, count = tf.image.combined_non_max_suppression(
        boxes, scores, 50, 50, 0.5, 0.3, clip_boxes=False
    )
    kept = (np.arange(50) < most).astype("float32")
    boxes = tf.reverse_sequence(boxes, tf.minimum(count, 5), 1) if reverses else boxes
    outputs = {"boxes": boxes * (kept[:, None] + np.float32(shift)), "scores": scores * kept}
    return outputs | {"classes": (classes + next_class) * kept, "count": tf.minimum(count, most)}


def test_boxes_are_judged_by_matching(verify, tmp_path):
    x = normal(24, 16)
    assert len(judged(verify(detector, x, *LOOSELY, noise=0.01))) == 4
    want, got = (run(tmp_path / name, "boxes:0", x=x) for name in ("original.pb", "changed.pb"))
    assert np.linalg.norm(got - want) > 0.1 * np.linalg.norm(want)
    for fault in ({"noise": 0.3}, {"shift": 0.1}, {"next_class": 1}, {"reverses": True}, {"most": 5}):
        assert verify(detector, x, *LOOSELY, **fault)["status"] == "failed", fault


def test_in_float32_boxes_may_swap_only_if_their_scores_nearly_tie(verify):
    def one_image(x, lean=0.0, pairs_wrongly=False):
        boxes = np.float32([[i, 0, i + 0.5, 1] for i in range(6)])
        scores = x[0] + lean * np.arange(6, dtype="float32")
        kept = tf.image.non_max_suppression(boxes, scores, 4)
        return {"boxes": tf.gather(boxes, kept[::-1] if pairs_wrongly else kept), "scores": tf.gather(scores, kept)}

    x = np.float32([[0.9, 0.700001, 0.7, 0.5, 0.2, 0.1]])
    assert "boxes" in judged(verify(one_image, x, "--max-error=1e-3", lean=1e-5))
    assert verify(one_image, x, "--max-error=1e-3", pairs_wrongly=True)["status"] == "failed"


def test_what_experts_compute_is_no_list_to_be_matched(verify):
    def experts(x, reverses=False):
        gates, picked = tf.math.top_k(x @ normal(8, 12), 6)
        y = tf.gather(normal(12, 8), picked) @ normal(8, 5)
        return {"gates": gates, "y": y[:, ::-1] if reverses else y}

    assert verify(experts, normal(9, 8), *LOOSELY, reverses=True)["status"] == "failed"


@pytest.fixture
def classifier_file(tmp_path):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(dense(tf.nn.relu(dense(v1.placeholder(tf.float32, [None, 64], "x"), 256)), 64), "y")
    return tmp_path / "in.pb"


def test_a_metric_of_the_users_own_decides_the_search(classifier_file, tmp_path):
    x, errors = normal(64, 64), []

    def worst_element(original, result, inputs):
        np.testing.assert_array_equal(inputs["x:0"], x[::2])
        np.testing.assert_allclose(original["y:0"], run(classifier_file, "y:0", x=x[::2]), atol=1e-5)
        errors.append(100 * np.abs(original["y:0"] - result["y:0"]).max())
        return errors[-1]

    options = {
        "precision": "int8",
        "samples": {"x": x},
        "metric": worst_element,
        "backend": "native",
        "force": True,
        "outputs": "y",
    }
    report = tfgraft.compile(classifier_file, tmp_path / "out.pb", max_error=50, **options)
    assert (report["check"]["metric"], report["precision"]["nodes_narrowed"]) == ("own", 2)
    assert 0.1 < report["check"]["error"] == pytest.approx(errors[-1])
    report = tfgraft.compile(classifier_file, tmp_path / "out.pb", max_error=0.06, **options)
    assert report["precision"]["nodes_narrowed"] == 0


def test_a_metric_of_the_users_own_can_fail_a_model_raise_or_pass_the_word(classifier_file):
    def check(metric, **options):
        return tfgraft.verify(classifier_file, classifier_file, outputs="y", metric=metric, **options)["check"]

    samples = {"x": normal(4, 64)}
    for error in (1, np.nan):
        with pytest.raises(tfgraft.CheckError, match="Different"):
            check(lambda *_, error=error: error, samples=samples)
    with pytest.raises(KeyError, match="no such output"):
        check(lambda original, *_: original["no such output"], samples=samples)
    assert judged(check(lambda *_: None, samples=samples)) == []
    with pytest.raises(tfgraft.BadInputError, match="needs samples"):
        check(lambda *_: 0)
