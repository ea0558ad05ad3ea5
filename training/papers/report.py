"""Figures as Markdown tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gridwarden.training.tables.metrics import Metrics, measure

Row = dict[str, str | float]


@dataclass(frozen=True)
class Table:
    """Rows by name, each holding its figures by column."""

    title: str
    corner: str
    rows: dict[str, Row]
    decimals: int = 3

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        lines = [[self.corner, *columns], ["---"] * (len(columns) + 1)]
        for name, row in self.rows.items():
            lines.append([name, *(self._cell(row.get(column, "")) for column in columns)])
        return "\n".join([f"### {self.title}", "", *(f"| {' | '.join(line)} |" for line in lines)])

    def _cell(self, value: str | float) -> str:
        return f"{value:.{self.decimals}f}" if isinstance(value, float) else str(value)


def judge(truth: np.ndarray, probabilities: np.ndarray) -> Metrics:
    return measure(truth, probabilities, [str(label) for label in range(probabilities.shape[1])])


def held_out(model: Any, X: Any, y: np.ndarray, test: np.ndarray) -> Metrics:
    """Fit on the rows that `test` leaves, and judge on those that it marks."""
    return judge(y[test], model.fit(X[~test], y[~test]).predict_proba(X[test]))
