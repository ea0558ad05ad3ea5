"""Readings to order, and what the processors make of them."""

import json
from datetime import UTC, datetime, timedelta
from functools import cache

import pyarrow as pa

from gridwarden.agents.meters.processor import MeterProcessor
from gridwarden.events.columns import to_dicts, to_table
from gridwarden.events.readings import Reading
from gridwarden.events.topology import MeterChange
from gridwarden.models.bundle import load_pretrained
from gridwarden.training.meters.traffic import Utility

START = datetime(2026, 3, 2, 8, tzinfo=UTC)
STEP = timedelta(minutes=15)
HEALTHY = {"ua": 231, "ub": 229.4, "uc": 232, "ia": 9.9, "ib": 2.9, "ic": 6, "pf": 0.95}
PHASE_LOST = {"uc": 0, "ic": 0}
DEAD = dict.fromkeys(["ua", "ub", "uc", "ia", "ib", "ic"], 0)


def volts(value):
    return dict.fromkeys(["ua", "ub", "uc"], value)


def reading(step, meter="M-1", **changes):
    return {"meter_id": meter, "time": START + step * STEP} | HEALTHY | changes


def series(*changes, meter="M-1"):
    """One reading for each dict of changes to a healthy one, a step apart."""
    return [reading(step, meter, **change) for step, change in enumerate(changes)]


def healthy(count):
    return [{}] * count


def table(events, model=Reading):
    return to_table(model, [model(**event) for event in events])


def as_json(event):
    return json.dumps(event, default=datetime.isoformat).encode()


@cache
def meter_bundle():
    return load_pretrained("meter")


def meter_processor(*changes, **options):
    processor = MeterProcessor(meter_bundle(), **options)
    processor.process({"topology": table(changes, MeterChange)})
    return processor


def steps_of(alerts):
    """Each alert as (kind, state, step)."""
    return [(alert.kind, alert.state, (alert.time - START) / STEP) for alert in alerts]


def simulated(meters, steps, seed, fault_share=0.05):
    """A registry, and readings in order of time."""
    utility = Utility(meters, seed, fault_share)
    readings = pa.concat_tables(utility.readings(START + step * STEP) for step in range(steps))
    return utility.registry(), readings


def json_records(readings, keyed=True):
    return [(row["meter_id"] if keyed else None, as_json(row)) for row in to_dicts(readings)]
