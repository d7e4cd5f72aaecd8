"""Finds which ops take the time of a call, from TensorFlow's step statistics."""

import re
import time
from collections import defaultdict
from typing import Any

import tensorflow as tf

v1 = tf.compat.v1
MOST_CALLS = 50
# The plugin's clusters are timed apart. A call, a loop or a branch holds the time of its nodes, which are listed
# themselves. The rest only hand values on, and count as the cost of TensorFlow's call.
NOT_COMPUTING = re.compile(
    r"TfGraftCluster|(Stateful)?PartitionedCall|(Stateless)?(While|If|Case)"
    r"|_(Arg|Retval|Send|Recv|HostSend|HostRecv)|Const|NoOp|IdentityN?|VarHandleOp|ReadVariableOp"
)


def time_ops(session: Any, fetches: list[str], feeds: dict[str, Any], seconds: float) -> list[dict[str, Any]]:
    """The mean seconds of each op type in a call, the dearest first."""
    nanoseconds: dict[str, int] = defaultdict(int)
    nodes: dict[str, set[str]] = defaultdict(set)
    options = v1.RunOptions(trace_level=v1.RunOptions.SOFTWARE_TRACE)
    session.run(fetches, feeds)
    calls, deadline = 0, time.perf_counter() + seconds
    while calls == 0 or (calls < MOST_CALLS and time.perf_counter() < deadline):
        metadata = v1.RunMetadata()
        session.run(fetches, feeds, options, metadata)
        calls += 1
        for stats in (each for device in metadata.step_stats.dev_stats for each in device.node_stats):
            # A label reads "name = Op(inputs)".
            found = re.search(r" = (\w+)\(", stats.timeline_label)
            if found and not NOT_COMPUTING.fullmatch(found[1]):
                nanoseconds[found[1]] += stats.op_end_rel_nanos - stats.op_start_rel_nanos
                nodes[found[1]].add(stats.node_name)
    dearest_first = sorted(nanoseconds, key=lambda op: -nanoseconds[op])
    return [{"op": op, "nodes": len(nodes[op]), "seconds": nanoseconds[op] / calls / 1e9} for op in dearest_first]
