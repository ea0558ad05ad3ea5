"""What became of each row of a command's input."""

import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gridwarden.cli.printing import tell

_ALIKE_ON_A_TERMINAL = 5


@dataclass
class Counts:
    """Of one stream's rows."""

    read: int = 0
    repeated: int = 0
    outside: int = 0
    """Of the range that was asked for, and so not among those read."""
    reasons: Counter[str] = field(default_factory=Counter)

    @property
    def rejected(self) -> int:
        return self.reasons.total()

    @property
    def used(self) -> int:
        return self.read - self.repeated - self.rejected

    def losses(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.reasons.most_common())
        outside = f"; {self.outside:,} more outside the range" if self.outside else ""
        return f"{self.rejected:,} rejected{reasons and f' ({reasons})'}{outside}"

    def __str__(self) -> str:
        kept = f"{self.read:,} read, {self.used:,} used, {self.repeated:,} repeated"
        return f"{kept}, {self.losses()}"


class Accounts:
    """Rejections go to standard error: all of them, but on a terminal the first of each kind."""

    def __init__(self) -> None:
        self.counts: defaultdict[str, Counts] = defaultdict(Counts)
        self._alike: Counter[tuple[str, str]] = Counter()

    def reject(self, stream: str, source: str, where: str, reason: str, detail: str) -> None:
        self.counts[stream].reasons[reason] += 1
        self._alike[source, reason] += 1
        if self._alike[source, reason] <= _ALIKE_ON_A_TERMINAL or not sys.stderr.isatty():
            tell(f"{source}, {where}: {reason}: {detail}")
        elif self._alike[source, reason] == _ALIKE_ON_A_TERMINAL + 1:
            tell(f"{source}: more are rejected as {reason}. To list them all, add 2> rejected.txt")
