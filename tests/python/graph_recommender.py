"""A recommender as a TensorFlow 1 training graph."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def recommender(tables, rows=200, width=8):
    """A GraphDef with no devices: feeds ids and clicked; fetches score and loss; ops init and train."""
    random = np.random.default_rng(0)

    def variable(name, *shape):
        initializer = v1.random_normal_initializer(stddev=0.1, seed=int(random.integers(1, 2**30)))
        return v1.get_variable(name, shape, initializer=initializer)

    with tf.Graph().as_default() as graph:
        ids, clicked = v1.placeholder(tf.int64, [None, tables], "ids"), v1.placeholder(tf.float32, [None], "clicked")
        vectors = [
            tf.gather(variable(f"table_{i}", rows, width), column) for i, column in enumerate(tf.unstack(ids, axis=1))
        ]
        hidden = tf.nn.relu(tf.concat(vectors, 1) @ variable("hidden", tables * width, 16))
        logit = (hidden @ variable("head", 16, 1))[:, 0]
        tf.sigmoid(logit, "score")
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(clicked, logit), name="loss")
        v1.train.AdagradOptimizer(0.5).minimize(loss, name="train")
        v1.variables_initializer(v1.global_variables(), "init")
    return graph.as_graph_def()


def batch(step, tables, rows=200):
    """Users click on items whose first feature is even."""
    ids = np.random.default_rng(step).integers(0, rows, [64 + step % 3, tables])
    return {"ids:0": ids, "clicked:0": ids[:, 0] % 2 == 0}
