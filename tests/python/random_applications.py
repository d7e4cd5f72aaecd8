"""Random graphs that also have what surrounds a network: ranking, filtering, sparse and ragged tensors, text and files.

Each maker gives finite numbers to an op whose answer to a NaN is not defined, and rounds what is not exact.
"""

import tensorflow as tf
from op_examples_readers import JPEG, PNG, RECORDS
from random_graphs import RandomGraph

raw = tf.raw_ops


def finite(x):
    return tf.where(tf.abs(x) < 1000, x, tf.ones_like(x))


def numbers_of(texts):
    return tf.cast(tf.strings.to_hash_bucket_fast(texts, 1000), tf.int32)


class RandomApplication(RandomGraph):
    def vector(self, x):
        return tf.reshape(finite(x), [-1])

    def matrix(self, x):
        return tf.reshape(finite(x), [-1, x.shape[-1]])

    def ids(self, x, limit):
        return tf.cast(self.vector(x) * 4, tf.int32) % limit

    def sparse(self, x):
        return tf.sparse.from_dense(tf.nn.relu(self.matrix(x)))

    def texts(self, x):
        return tf.gather(["", "a b", " Cat, dog ", "12", "é€ 3.5"], self.ids(x, 5))

    def make_ranking(self, x):
        x = tf.abs(finite(x))
        return *tf.math.top_k(x, 1), tf.sort(x, self.axis(x)), tf.argsort(x, self.axis(x), "DESCENDING")

    def make_search(self, x):
        edges = tf.constant([-1, 0, 0, 2], x.dtype)
        found = tf.searchsorted(edges, self.vector(x), self.choose(["left", "right"]))
        return found, raw.Bucketize(input=finite(x), boundaries=[-1, 0.5, 2])

    def make_filter(self, x):
        return tf.boolean_mask(x, x > 0), tf.gather_nd(x, tf.where(x < 1)), *tf.unique_with_counts(self.ids(x, 7))

    def make_segments(self, x):
        ids, x = self.ids(x, 3), self.vector(x)
        reduce = self.choose([tf.math.segment_sum, tf.math.segment_max, tf.math.segment_min])
        unsorted = self.choose([tf.math.unsorted_segment_sum, tf.math.unsorted_segment_min])
        return tf.abs(reduce(x, tf.sort(ids))), tf.abs(unsorted(x, ids, 3)), tf.math.bincount(ids)

    def make_bag(self, x):
        table, ids = self.constant([5, 2], tf.float32), self.ids(x, 5)
        distinct, positions = tf.unique(ids)
        segments = tf.range(tf.size(ids)) // 3
        rows = tf.gather(tf.gather(finite(table), distinct), positions)
        return tf.abs(tf.math.segment_sum(self.choose([rows, rows * 0.5]), segments))

    def make_scatter(self, x):
        places, x = self.ids(x, 4)[:, None], self.vector(x)
        update = self.choose([tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_max, tf.tensor_scatter_nd_sub])
        return tf.abs(update(tf.ones([4], x.dtype), places, x)), tf.abs(tf.scatter_nd(places, x, [4]))

    def make_partition(self, x):
        parts, x = self.ids(x, 2), self.vector(x)
        places = tf.dynamic_partition(tf.range(tf.size(x)), parts, 2)
        return tf.dynamic_stitch(places, tf.dynamic_partition(-x, parts, 2)), tf.roll(x, self.number(-3, 3), 0)

    def make_band(self, x):
        return tf.linalg.band_part(x, self.number(-1, 1), 0), tf.linalg.diag_part(x), tf.linalg.diag(x)

    def make_sparse(self, x):
        sparse = self.sparse(x)
        changes = [tf.sparse.transpose, lambda each: tf.sparse.fill_empty_rows(each, 3)[0]]
        changes += [lambda each: tf.sparse.reshape(each, [-1, 1]), lambda each: tf.sparse.concat(1, [each, sparse])]
        changes += [lambda each: tf.sparse.slice(each, [0, 1], [2, 2])]
        return tf.sparse.to_dense(self.choose(changes)(sparse)), tf.sparse.reduce_sum(sparse, 1)

    def make_ragged(self, x):
        rows = self.choose([tf.ragged.range(self.ids(x, 3)[:4]), tf.RaggedTensor.from_sparse(self.sparse(x))])
        return rows.to_tensor(), tf.gather(rows, [0, 0]).flat_values, tf.abs(tf.reduce_sum(rows, 1))

    def make_suppression(self, x):
        scores = tf.cast(self.vector(x), tf.float32)[:9]
        boxes = tf.stack([scores, -scores, scores + 2, tf.ones_like(scores)], 1)
        return tf.image.non_max_suppression(boxes, scores, 3, 0.37)

    def make_text(self, x):
        changes = [tf.strings.lower, tf.strings.strip, lambda each: tf.strings.regex_replace(each, r"\W+", "-")]
        changes += [lambda each: tf.strings.substr(each, 0, 2), lambda each: tf.strings.join([each, each], " ")]
        texts = self.choose(changes)(self.texts(x))
        return numbers_of(texts), tf.strings.length(texts), tf.strings.unicode_decode(texts, "UTF-8").flat_values

    def make_tokens(self, x):
        texts = self.texts(x)[:5]
        crossed = tf.sparse.cross_hashed([tf.strings.split(texts).to_sparse(), texts[:, None]], 50)
        return numbers_of(tf.strings.ngrams(tf.strings.split(texts), [1, 2]).to_tensor()), crossed.values

    def make_numerals(self, x):
        return tf.strings.to_number(tf.strings.as_string(self.ids(x, 99)), tf.int32)

    def make_records(self, x):
        features = {"ids": tf.io.RaggedFeature(tf.int64), "pair": tf.io.FixedLenFeature([2], tf.float32, [1, 2])}
        parsed = tf.io.parse_example(tf.gather(RECORDS, self.ids(x, len(RECORDS))[:6]), features)
        return tf.cast(parsed["ids"].to_tensor(), tf.int32), parsed["pair"]

    def make_picture(self, x):
        pixels = tf.io.decode_png(tf.gather([JPEG, PNG], tf.reduce_sum(self.ids(x, 2)) % 2), 3)
        return tf.cast(tf.image.resize(pixels, [2, 3], "nearest"), tf.int32)

    def make_spectrum(self, x):
        # A transform of four points only adds and subtracts.
        spectrum = tf.signal.rfft(tf.cast(tf.pad(self.ids(x, 9), [[0, 4]]), tf.float32), [4])
        return tf.abs(tf.math.real(spectrum * spectrum)), tf.abs(tf.signal.irfft(spectrum))

    def make_other_type(self, x):
        other = tf.cast(tf.abs(finite(x)) % 100, self.choose([tf.float64, tf.int16, tf.uint8]))
        return tf.cast(tf.maximum(other * 2, other + 3), x.dtype), tf.cast(tf.reduce_max(other, self.axis(x)), x.dtype)
