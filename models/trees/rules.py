"""A tree as rules that a dispatcher can read."""

from collections.abc import Sequence

import numpy as np

from gridwarden.models.features import Feature
from gridwarden.models.trees.scorer import LEAF, ForestScorer


def write_rules(
    scorer: ForestScorer,
    features: Sequence[Feature],
    classes: Sequence[str],
    tree: int,
    show_unknown: Sequence[bool],
) -> str:
    """One line per leaf, grouped by class, with the class's weighted share of that leaf.

    `show_unknown` marks the features whose unknown values are worth a mention.
    """
    scorer.check_tree(tree)
    lines = []
    for leaf in sorted(_leaves(scorer, tree), key=lambda leaf: scorer.shares[leaf].argmax()):
        tests: dict[int, list[int]] = {}
        for node in scorer.path_to(leaf):
            tests.setdefault(scorer.feature[scorer.parents[node]], []).append(node)
        clauses = [
            _clause(scorer, nodes, features[index], show_unknown[index])
            for index, nodes in tests.items()
        ]
        best = int(np.argmax(scorer.shares[leaf]))
        premise = f"if {' and '.join(clauses)}" if clauses else "always"
        lines.append(f"{classes[best]} ({scorer.shares[leaf, best]:.0%}) {premise}")
    return "\n".join(lines)


def _leaves(scorer: ForestScorer, tree: int) -> list[int]:
    leaves, pending = [], [int(scorer.roots[tree])]
    while pending:
        node = pending.pop()
        if (left := int(scorer.left[node])) == LEAF:
            leaves.append(node)
        else:
            pending += [left + 1, left]
    return leaves


def _clause(scorer: ForestScorer, nodes: list[int], feature: Feature, show_unknown: bool) -> str:
    """All of a path's tests of one feature, without those that others imply."""
    by_operator: dict[str, list[str]] = {}
    for node in nodes:
        operator, _, operand = scorer.condition(node, feature).partition(" ")
        by_operator.setdefault(operator, []).append(operand)
    # A deeper test is a tighter one.
    last = {operator: operands[-1] for operator, operands in by_operator.items()}
    name = feature.name
    if last.get("is") == "unknown":
        return f"{name} is unknown"
    if "=" in last:
        return f"{name} = {last['=']}"
    if "≠" in last:
        others = by_operator["≠"]
        clause = f"{name} not in {{{', '.join(others)}}}" if others[1:] else f"{name} ≠ {others[0]}"
    elif ">" in last and "≤" in last:
        clause = f"{last['>']} < {name} ≤ {last['≤']}"
    elif operator := next((sign for sign in (">", "≤") if sign in last), ""):
        clause = f"{name} {operator} {last[operator]}"
    else:
        return f"{name} is known"
    parents = scorer.parents[nodes]
    admits_unknown = (scorer.unknown_left[parents] == (scorer.left[parents] == nodes)).all()
    return f"({clause} or unknown)" if admits_unknown and show_unknown else clause
