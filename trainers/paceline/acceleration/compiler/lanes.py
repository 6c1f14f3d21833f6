"""Cuts a graph into phases, each of which is one lane of nodes, or two that can run side by side.

A loss is mostly a sum over networks that share no weights, such as the actor and the critic. Whole networks are far
better to hand to a second core than halves of each small product, since the cores then meet only a few times a step.
"""

import math
from typing import cast

import numpy as np

from paceline.acceleration.compiler.graph import Operation

# Rough costs, in microseconds.
NODE = 1.0
PER_MULTIPLY_ADD = 1 / 60_000
PER_ELEMENT = 1 / 4_000
LEAST_SAVING = 250.0  # waking a thread and meeting it again takes about half of this

Lane = list[Operation]


def multiply_adds(node: Operation) -> int:
    name = str(node.operator)
    if name in ("Gemm", "com.microsoft.FusedMatMul"):
        return math.prod(node.inputs[0].shape) * node.outputs[0].shape[-1]
    if name.startswith(("aten.mm.", "aten.addmm.", "aten.bmm.")):
        return math.prod(node.inputs[-2].shape) * node.outputs[0].shape[-1]
    if name.startswith("aten.mkldnn_rnn_layer"):
        rows, *weights = (value.shape for value in node.inputs[:3])
        return math.prod(rows[:-1]) * sum(map(math.prod, weights)) * (2 if "backward" in name else 1)
    if name.startswith("aten.convolution."):
        return math.prod(node.outputs[0].shape) * math.prod(node.inputs[1].shape[1:])
    if name.startswith("aten.convolution_backward."):
        to_inputs, to_weights, _ = node.attributes["arguments"][0][-1]
        return cast(
            int, math.prod(node.inputs[0].shape) * math.prod(node.inputs[2].shape[1:]) * (to_inputs + to_weights)
        )
    return 0


def phases(nodes: Lane) -> list[list[Lane]]:
    """`nodes` are in an order that can run, and so is each lane."""
    needs = _best_division(nodes)
    if needs is None:
        return [[nodes]] if nodes else []
    shared: Lane = []
    lanes: list[Lane] = [[], []]
    rest: Lane = []
    sides: dict[Operation | None, set[int]] = {}
    for node, needed in zip(nodes, needs.T):
        if needed.all():
            shared.append(node)
            continue
        # What no product needs, such as a statistic, stays with its inputs.
        sides[node] = set(np.flatnonzero(needed).tolist()).union(*(sides.get(value.node, ()) for value in node.inputs))
        if not sides[node]:  # either lane would do, but its readers must know which has it
            sides[node] = {0}
        (rest if len(sides[node]) == 2 else lanes[max(sides[node])]).append(node)
    return [*phases(shared), lanes, [rest]] if rest else [*phases(shared), lanes]


def _best_division(nodes: Lane) -> np.ndarray | None:
    """[2, nodes]: what each lane needs. The last products are dealt out, and each brings all that leads up to it."""
    places: dict[Operation | None, int] = {node: place for place, node in enumerate(nodes)}
    needs = np.eye(len(nodes), dtype=bool)
    for place, node in enumerate(nodes):
        for value in node.inputs:
            if value.node in places:
                needs[place] |= needs[places[value.node]]
    work = np.array([multiply_adds(node) for node in nodes], np.float64)
    sizes = np.array([math.prod(node.outputs[0].shape) * (node.operator != "Reshape") for node in nodes], np.float64)
    costs = NODE + work * PER_MULTIPLY_ADD + sizes * PER_ELEMENT
    is_product = work > 0
    ends = needs[is_product & (needs[is_product].sum(0) == 1)]
    best = LEAST_SAVING
    division = None
    for end in ends if len(ends) > 1 else ():
        # Those that share the most with this one come first, and every cut of that order is tried.
        order = ends[np.argsort(-((ends & end) @ costs) / (ends @ costs), kind="stable")]
        first = np.logical_or.accumulate(order)[:-1]
        second = np.logical_or.accumulate(order[::-1])[::-1][1:]
        savings = np.minimum((first & ~second) @ costs, (second & ~first) @ costs)
        if savings[cut := savings.argmax()] > best:
            # The longer lane comes first, since the caller's own thread starts on it at once.
            best = savings[cut]
            division = np.stack(sorted([first[cut], second[cut]], key=lambda lane: -(lane @ costs)))
    return division
