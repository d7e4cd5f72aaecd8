"""Static lookup tables become ops of the native engine, and TensorFlow's own ops again when a model is restored."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from stock import assert_close, load_signature, normal, ops, session, v1

WORDS = np.array([b"cat", b"", b"Dog!", b"the cat sat", b"7", b"bird", b"emu"], object)
TABLE_OPS = {"HashTableV2", "LookupTableFindV2", "LookupTableImportV2", "InitializeTableFromTextFileV2"}
Index = tf.lookup.TextFileIndex


def save(folder, function, *parts):
    module = tf.Module()
    module.parts = list(parts)
    module.serve = tf.function(function, input_signature=[tf.TensorSpec([None], tf.string, "x")])
    tf.saved_model.save(module, str(folder), module.serve)
    return folder


def compile_model(cli, source, result):
    return cli("compile", source, "-o", result, "--backend=native", "--no-verify", "--force-offload=*")


def assert_same_answers(result, source):
    assert_close(load_signature(result)(x=WORDS), load_signature(source)(x=WORDS))


def assert_tables_are_compiled(cli, source):
    """Also restores the result, and compiles that again."""
    compiled, restored, again = (source.parent / name for name in ("compiled", "restored", "again"))
    compile_model(cli, source, compiled)
    cli("restore", compiled, "-o", restored, "--all")
    compile_model(cli, restored, again)
    for result in (compiled, restored, again):
        assert bool(TABLE_OPS.intersection(ops(result))) == (result == restored), result.name
        assert_same_answers(result, source)
    in_python = tf.saved_model.load(str(restored)).signatures["serving_default"](x=tf.constant(WORDS))
    assert_close(dict(in_python), load_signature(source)(x=WORDS))


def static_table(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def test_keras_layers(cli, tmp_path):
    vocabulary = ["cat", "dog", "bird", "the", *(f"word{i}" for i in range(5000))]
    ids = keras.layers.StringLookup(vocabulary=vocabulary, num_oov_indices=3, mask_token="")
    names = keras.layers.StringLookup(vocabulary=vocabulary, invert=True)
    numbers = keras.layers.IntegerLookup(vocabulary=[5, 4, 900])
    vectors = keras.layers.TextVectorization(vocabulary=vocabulary, output_sequence_length=4)

    def serve(x):
        return {"ids": ids(x), "names": names(ids(x)), "numbers": numbers(ids(x)), "vectors": vectors(x)}

    assert_tables_are_compiled(cli, save(tmp_path / "in", serve, ids, names, numbers, vectors))


def test_a_table_that_is_filled_in_a_tensorflow_1_loop_leaves_its_frames_whole(cli, tmp_path):
    """A restored lookup is such a table. No later pass may be needed to mend the graph."""
    table = static_table(["a", "b"], [1, 2], -1)
    source = save(tmp_path / "in", lambda x: {"y": table.lookup(x)}, table)
    compile_model(cli, source, tmp_path / "compiled")
    cli("restore", tmp_path / "compiled", "-o", tmp_path / "restored", "--all")
    cli("optimize", tmp_path / "restored", "-o", tmp_path / "out", "--enable=freeze-tables", "--disable=control-edges")
    assert_same_answers(tmp_path / "out", source)


def test_assets(cli, tmp_path):
    file = tmp_path / "vocabulary.txt"
    file.write_bytes(b"cat,3,0.5\r\nbird,-4,1e3\ncat,3,0.5\nemu,9,2\n7,1,1")
    lines = tmp_path / "lines.txt"
    lines.write_bytes(b"the cat sat\nbird\r\n7\n")
    column = {"filename": str(file), "key_dtype": tf.string, "key_index": 0, "delimiter": ","}
    whole = tf.lookup.TextFileInitializer(
        str(lines), tf.string, Index.WHOLE_LINE, tf.int64, Index.LINE_NUMBER, value_index_offset=2
    )
    tables = [
        tf.lookup.StaticVocabularyTable(whole, num_oov_buckets=5),
        tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(**column, value_dtype=tf.int32, value_index=1), -1),
        tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(**column, value_dtype=tf.float32, value_index=2, vocab_size=4), 0.0
        ),
    ]

    def serve(x):
        return {f"y{i}": each[x] + tf.cast(each.size(), each.value_dtype) for i, each in enumerate(tables)}

    assert_tables_are_compiled(cli, save(tmp_path / "in", serve, *tables))


def test_in_loops_and_branches(cli, tmp_path):
    table = static_table(["cat", "bird", *(f"word{i}" for i in range(5000))], normal(5002), -1.0)

    def serve(x):
        def one(word):
            return tf.cond(tf.strings.length(word) > 2, lambda: table[word], lambda: table[tf.constant("cat")] * 2)

        return {"y": tf.map_fn(one, x, fn_output_signature=tf.float32)}

    assert_tables_are_compiled(cli, save(tmp_path / "in", serve, table))


def test_tensorflow_1(cli, tmp_path):
    file = tmp_path / "vocabulary.txt"
    file.write_text("bird\ncat\n")
    with session() as built, built.graph.as_default():
        x = v1.placeholder(tf.string, [None])
        lines = tf.lookup.TextFileInitializer(str(file), tf.string, Index.WHOLE_LINE, tf.int64, Index.LINE_NUMBER)
        keys = v1.get_variable("keys", initializer=tf.constant([1, 0], tf.int64))
        ids = v1.lookup.StaticHashTable(lines, -1)
        names = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ["one", "zero"]), "?")
        y = names.lookup(ids.lookup(x))
        built.run(keys.initializer)
        v1.saved_model.simple_save(built, str(tmp_path / "in"), {"x": x}, {"y": y}, v1.tables_initializer())
    assert_tables_are_compiled(cli, tmp_path / "in")


@pytest.mark.parametrize(
    ("kind", "reason"), [("mutable", "not a static table"), ("exported", "needs the table itself")]
)
def test_other_tables_stay(cli, tmp_path, kind, reason):
    if kind == "mutable":
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        table.insert(["cat"], [2.0])
    else:
        table = static_table(["cat"], [2.0], 0.0)
    source = save(tmp_path / "in", lambda x: {"y": table[x] + tf.reduce_sum(table.export()[1])}, table)
    assert reason in str(compile_model(cli, source, tmp_path / "out")["passes"])
    assert "LookupTableFindV2" in ops(tmp_path / "out")
    assert_same_answers(tmp_path / "out", source)
