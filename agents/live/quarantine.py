"""Find the events that make a processor fail, and let all the others through."""

from collections.abc import Callable, Iterator

import numpy as np

from gridwarden.agents.processor import Batch, Outcome, Processor
from gridwarden.events.columns import Rejection
from gridwarden.streams.outages import log
from gridwarden.streams.store import snapshots

POISONOUS = "poisonous"


def attempt(processor: Processor, call: Callable[[], Outcome]) -> Outcome | Exception:
    """A call that fails leaves the processor as it was. This costs a copy of its state."""
    before = snapshots.copied(processor.state())
    try:
        return call()
    except MemoryError:
        raise
    except Exception as error:
        processor.restore(before)
        return error


def sift(
    processor: Processor, batch: Batch, process: Callable[[Batch], Outcome]
) -> Iterator[Outcome]:
    """Outcomes of ever smaller parts, with rejections by position in the whole batch."""
    rows = [(stream, row) for stream, table in batch.items() for row in range(table.num_rows)]
    if len(batch) > 1:
        rows.sort(key=lambda row: batch[row[0]]["time"][row[1]].value)
    parts = [rows]
    while parts:
        part = parts.pop()
        chosen = {name: [row for stream, row in part if stream == name] for name in batch}
        piece = {name: batch[name].take(np.array(own, int)) for name, own in chosen.items()}
        outcome = attempt(processor, lambda: process(piece))  # noqa: B023
        if isinstance(outcome, Outcome):
            outcome.rejections = {
                name: [found._replace(position=chosen[name][found.position]) for found in rejected]
                for name, rejected in outcome.rejections.items()
            }
            yield outcome
        elif len(part) > 1:
            parts += part[len(part) // 2 :], part[: len(part) // 2]
        elif part:
            ((stream, row),) = part
            log.error("An event of %s cannot be processed.", stream, exc_info=outcome)
            detail = f"processing it failed: {outcome!r}"
            yield Outcome(rejections={stream: [Rejection(row, POISONOUS, detail)]})
