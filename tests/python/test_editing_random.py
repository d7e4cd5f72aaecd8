"""Seeded random edits, many of them wrong, are made to a model and to a naive copy. The two must always agree."""

import collections
import copy
import random
import re

import numpy as np
import pytest
import tensorflow as tf
from naive_graph import ARITY, OTHER_TYPE, NaiveGraph, NaiveNode
from stock import assert_close, graph_file, run, v1

import tfgraft

X = np.array([-7, 0, 3, 100], "int32")
STEPS = 80
MESSAGES = {
    "type": r"needs int\d+ as input|cannot take its place|would give",
    "cycle": "would make a cycle",
    "used": "cannot be deleted",
}


def arithmetic(x):
    return tf.maximum(-x * 3, x + 5) - x


class Pair:
    """A graph of the editor's, and its naive copy. Each edit changes `naive`, and returns how to make the real one."""

    def __init__(self, model, graph, seed):
        self.model, self.graph, self.random = model, graph, random.Random(seed)
        self.naive, self.deleted = NaiveGraph(), []
        nodes = [*graph.find(), *graph.find(op=["_Arg", "_Retval"])]
        numbers = {node: number for number, node in enumerate(nodes, 1)}
        self.handles = {number: node for node, number in numbers.items()}
        for node in nodes:
            inputs = [(numbers[each.node], each.index) for each in node.inputs]
            takes, gives = ([each.dtype.name for each in side] for side in (node.inputs, node.outputs))
            self.naive.append(NaiveNode(node.op, inputs, takes, gives, constant=node.attrs.get("value", 0)))
        if graph is model:
            self.naive.fetches["y"] = numbers[model.node("y")]

    def real(self, value):
        return self.handles[value[0]].outputs[value[1]]

    def any_value(self):
        return self.random.choice(self.naive.values())

    def any_node(self):
        fixed = ("Placeholder", "_Arg", "_Retval")
        return self.random.choice([number for number, node in self.naive.nodes.items() if node.op not in fixed])

    def any_op(self):
        op = self.random.choice(list(ARITY))
        inputs = [self.any_value() for _ in range(ARITY[op])]
        attrs = {"DstT": OTHER_TYPE[self.naive.type_of(inputs[0])]} if op == "Cast" else {}
        return op, inputs, attrs

    def add(self):
        op, inputs, attrs = self.any_op()
        number = self.naive.add(op, inputs)
        return lambda: self.handles.update({number: self.graph.add(op, *map(self.real, inputs), **attrs)})

    def constant(self):
        dtype, constant = self.random.choice(list(OTHER_TYPE)), self.random.randrange(-9, 9)
        number = self.naive.append(NaiveNode("Const", [], [], [dtype], constant=constant))
        return lambda: self.handles.update({number: self.graph.constant(constant, dtype).node})

    def assign(self):
        number, constant = self.any_node(), self.random.randrange(-9, 9)
        if self.naive.nodes[number].op != "Const":
            return None
        self.naive.nodes[number].constant = constant
        return lambda: self.handles[number].output.assign(constant)

    def insert(self):
        op, inputs, attrs = self.any_op()
        number = self.naive.add(op, inputs)
        self.naive.replace_uses(inputs[0], (number, 0), keep=[number])
        first, *others = map(self.real, inputs)
        return lambda: self.handles.update({number: first.insert(op, *others, **attrs).node})

    def replace(self):
        number, (op, inputs, attrs) = self.any_node(), self.any_op()
        self.naive.replace(number, op, inputs)
        return lambda: self.handles[number].replace(op, *map(self.real, inputs), **attrs)

    def set_input(self):
        number, value = self.any_node(), self.any_value()
        inputs = self.naive.nodes[number].inputs
        if not inputs:
            return None
        slot = self.random.randrange(len(inputs))
        inputs[slot] = value
        return lambda: self.handles[number].set_input(slot, self.real(value))

    def replace_uses(self):
        old, new = self.any_value(), self.any_value()
        keep = [number for number in sorted(self.naive.readers(old)) if self.random.random() < 0.3]
        self.naive.replace_uses(old, new, keep)
        return lambda: self.real(old).replace_uses(self.real(new), keep=[self.handles[each] for each in keep])

    def add_control(self):
        source, target = self.any_node(), self.any_node()
        self.naive.nodes[target].controls.add(source)
        return lambda: self.handles[target].add_control(self.handles[source])

    def remove_control(self):
        edges = [(source, target) for target, node in self.naive.nodes.items() for source in sorted(node.controls)]
        if not edges:
            return None
        source, target = self.random.choice(edges)
        self.naive.nodes[target].controls.remove(source)
        return lambda: self.handles[target].remove_control(self.handles[source])

    def delete(self):
        number = self.any_node()
        self.naive.delete(number)

        def delete():
            self.graph.delete(self.handles[number])
            self.deleted.append(self.handles.pop(number))

        return delete

    def add_output(self):
        if self.graph is not self.model:
            return None
        value, name = self.any_value(), f"out{self.naive.count}"
        self.naive.fetches[name] = self.naive.add("Identity", [value])
        return lambda: self.model.signature.add_output(name, self.real(value))

    def step(self):
        """Returns what came of it."""
        edits = [self.add, self.constant, self.assign, self.insert, self.insert, self.replace, self.set_input]
        edits += [self.replace_uses, self.add_control, self.remove_control, self.delete, self.add_output]
        edit, before = self.random.choice(edits), copy.deepcopy(self.naive)
        real_edit = edit()
        if real_edit is None:
            return "nothing"
        if faults := self.naive.find_faults():
            self.naive = before
            with pytest.raises(tfgraft.BadInputError, match="|".join(MESSAGES[fault] for fault in faults)):
                real_edit()
            return min(faults)
        real_edit()
        for name, number in self.naive.fetches.items():
            assert self.handles.setdefault(number, self.model.node(name)) == self.model.node(name)
        return edit.__name__

    def compare_a_shape(self):
        value = self.any_value()
        assert self.real(value).shape == (("x[0]",) if self.naive.evaluate(X)[value].ndim else ())

    def compare_edges(self):
        assert {*self.graph.find(), *self.graph.find(op=["_Arg", "_Retval"])} == set(self.handles.values())
        for number, node in self.naive.nodes.items():
            handle = self.handles[number]
            assert (handle.op, handle.inputs) == (node.op, tuple(map(self.real, node.inputs)))
            assert set(handle.controls) == {self.handles[each] for each in node.controls}
        for value in self.naive.values():
            assert set(self.real(value).readers) == {self.handles[each] for each in self.naive.readers(value)}
        for handle in self.deleted:
            with pytest.raises(tfgraft.StaleHandleError, match=re.escape("is stale: it was deleted")):
                self.graph.add("Neg", handle.outputs[0])

    def expected_answers(self):
        values = self.naive.evaluate(X)
        answers = {f"{name}:0": values[number, 0] for name, number in self.naive.fetches.items()}
        results = [node.inputs[0] for node in self.naive.nodes.values() if node.op == "_Retval"]
        return answers or {"y:0": values[results[0]]}


@pytest.mark.parametrize("place", ["main graph", "branch"])
def test_random_edits_do_what_a_naive_model_does(tmp_path, seeds, place):
    with graph_file(tmp_path / "in.pb"):
        x = v1.placeholder(tf.int32, [None], "x")
        y = arithmetic(x) if place == "main graph" else tf.cond(tf.size(x) > 1, lambda: arithmetic(x), lambda: x)
        tf.identity(y, "y")
    outcomes = collections.Counter()
    for seed in seeds[::6]:
        with tfgraft.edit(tmp_path / "in.pb", outputs="y") as model:
            graph = model if place == "main graph" else model.find(op="StatelessIf")[0].bodies["then_branch"]
            pair = Pair(model, graph, seed)
            for step in range(1, STEPS + 1):
                outcomes[pair.step()] += 1
                pair.compare_a_shape()
                if step % 20 == 0:
                    pair.compare_edges()
            model.save(tmp_path / "edited.pb", force=True)
            model.run_passes()
            model.save(tmp_path / "optimized.pb", force=True, verify=False)
        expected = pair.expected_answers()
        for name in ("edited.pb", "optimized.pb"):
            answers = run(tmp_path / name, list(expected), x=X)
            assert_close(answers, list(expected.values()), message=f"seed {seed}, {name}")
    assert {*MESSAGES, "insert", "replace", "replace_uses", "set_input", "remove_control", "delete"} <= set(outcomes)
