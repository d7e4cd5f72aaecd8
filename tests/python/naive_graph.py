"""What each edit should do, in the plainest way: change some lists, and then check the whole graph from scratch."""

import graphlib
from dataclasses import dataclass, field

import numpy as np

# Integers wrap in the same way in NumPy and TensorFlow, so answers can be compared exactly.
ARITHMETIC = {"Neg": np.negative, "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "Maximum": np.maximum}
ARITY = {"Neg": 1, "AddV2": 2, "Sub": 2, "Mul": 2, "Maximum": 2, "Cast": 1, "IdentityN": 2}
OTHER_TYPE = {"int32": "int64", "int64": "int32"}


@dataclass
class NaiveNode:
    op: str
    # Pairs of a node's number and an output.
    inputs: list
    takes: list
    gives: list
    controls: set = field(default_factory=set)
    constant: int = 0


class NaiveGraph:
    def __init__(self):
        self.nodes = {}
        self.count = 0
        # A node's number, by the name that callers fetch.
        self.fetches = {}
        self.faults = set()

    def type_of(self, value):
        return self.nodes[value[0]].gives[value[1]]

    def values(self):
        return [(number, index) for number, node in self.nodes.items() for index in range(len(node.gives))]

    def readers(self, value):
        return {number for number, node in self.nodes.items() if value in node.inputs}

    def make(self, op, inputs):
        types = [self.type_of(value) for value in inputs]
        if op == "IdentityN":
            return NaiveNode(op, list(inputs), types, types)
        return NaiveNode(op, list(inputs), types[:1] * len(types), [OTHER_TYPE[types[0]] if op == "Cast" else types[0]])

    def append(self, node):
        self.count += 1
        self.nodes[self.count] = node
        return self.count

    def add(self, op, inputs):
        return self.append(self.make(op, inputs))

    def replace(self, number, op, inputs):
        old, new = self.nodes[number], self.make(op, inputs)
        if new.gives != old.gives:
            self.faults.add("type")
        self.nodes[number] = NaiveNode(op, new.inputs, new.takes, old.gives, old.controls)

    def replace_uses(self, old, new, keep):
        if self.type_of(old) != self.type_of(new):
            self.faults.add("type")
        for number in self.readers(old) - set(keep):
            self.nodes[number].inputs = [new if each == old else each for each in self.nodes[number].inputs]
        for name, number in self.fetches.items():
            if (number, 0) == old and old != new:
                self.fetches[name] = self.add("Identity", [new])

    def delete(self, number):
        del self.nodes[number]
        if number in self.fetches.values():
            self.faults.add("used")

    def sources(self):
        return {number: {each for each, _ in node.inputs} | node.controls for number, node in self.nodes.items()}

    def find_faults(self):
        sources = self.sources()
        if any(each - self.nodes.keys() for each in sources.values()):
            return {"used"}
        faults = set(self.faults)
        if any([self.type_of(each) for each in node.inputs] != node.takes for node in self.nodes.values()):
            faults.add("type")
        try:
            graphlib.TopologicalSorter(sources).prepare()
        except graphlib.CycleError:
            faults.add("cycle")
        return faults

    def evaluate(self, x):
        """Every value, for this input."""
        values = {}
        for number in graphlib.TopologicalSorter(self.sources()).static_order():
            node = self.nodes[number]
            results = [values[each] for each in node.inputs]
            if node.op in ARITHMETIC:
                results = [ARITHMETIC[node.op](*results)]
            elif node.op in ("Const", "Placeholder", "_Arg"):
                results = [node.constant if node.op == "Const" else x]
            for index, dtype in enumerate(node.gives):
                values[number, index] = np.asarray(results[index]).astype(dtype)
        return values
