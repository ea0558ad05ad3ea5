"""A worker whose meter processor fails on one meter, after it has changed its state."""

import pyarrow.compute as pc

from gridwarden.agents.meters.processor import MeterProcessor
from gridwarden.cli.app import main

POISON = "poison"


def _failing(process):
    def failing(self, batch):
        outcome = process(self, batch)
        if (
            batch.get("readings")
            and pc.any(pc.equal(batch["readings"]["meter_id"], POISON)).as_py()
        ):
            raise ArithmeticError(POISON)
        return outcome

    return failing


if __name__ == "__main__":
    MeterProcessor.process = _failing(MeterProcessor.process)
    main()
