"""What is timed. A new command, route or estimator gets a row here."""

import json
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from redis import Redis
from sklearn.base import clone
from sklearn.datasets import make_classification

from benchmarks.interfaces.costs import FLAT, LINEAR, Case, Cost, repeat
from benchmarks.interfaces.inputs import START, events
from benchmarks.interfaces.sites import Deployment, Desk
from benchmarks.meters import json_values
from gridwarden import models
from gridwarden.cli.stack import local_redis
from gridwarden.events.columns import to_dicts
from gridwarden.models.bundle import load_bundle
from gridwarden.streams.codecs.arrow_records import write_table
from gridwarden.training.dispatch.demo import GRID_ID
from gridwarden.training.meters.traffic import Utility

READINGS, EVENTS, ROWS = (200, 200_000, 2_000_000), (200, 4_000, 40_000), (200, 2_000, 20_000)
METERS = 50, 5_000, 50_000
SMALL_REPLAY = "replay --readings {readings}"
_BATCHES = 1, 1_000, 10_000
_LEAST_CALLS = 5


def _command(name: str, line: str, unit: str, sizes: Any, memory: str = LINEAR) -> Case:
    def measure(desk: Desk, size: int) -> Cost:
        settings = desk.inlet.settings if line.startswith(("publish", "traffic")) else {}
        return desk.command(line, size, **settings)[0]

    return Case(name, unit, sizes, measure, memory=memory)


def _training(task: str, file: str, sizes: Any) -> list[Case]:
    train = f"train {task} {{{file}}} --label label --output {task}"

    def evaluate(desk: Desk, size: int) -> Cost:
        """One model for all sizes."""
        if not (desk.folder / f"{task}-{sizes[1]}").exists():
            desk.command(train + "-{size}", sizes[1])
        return desk.command(f"evaluate {task}-{sizes[1]} {{{file}}}", size)[0]

    return [
        _command(f"train {task}", train + "-{size}", "rows", sizes),
        Case(f"evaluate {task}", "rows", sizes, evaluate),
    ]


_STORM, _COMMANDS = (200, 20_000, 200_000), (1, 50, 500)
COMMANDS = [
    _command(*row)
    for row in [
        ("replay readings", SMALL_REPLAY, "readings", READINGS, FLAT),
        ("replay to Parquet", "replay --readings {storm} --output a.parquet", "readings", _STORM),
        ("replay incidents", "replay --readings {storm} --incidents", "readings", _STORM),
        ("replay meter events", "replay --meter-events {meter_events}", "events", EVENTS),
        ("replay faults", "replay --faults {faults} --verdicts", "faults", EVENTS),
        ("replay weather", "replay --weather {weather} --verdicts", "forecasts", EVENTS),
        ("replay equipment", "replay --equipment {equipment} --verdicts", "samples", EVENTS),
        ("replay commands", "replay --grid {grid} --commands {commands}", "commands", _COMMANDS),
        ("replay learning", "replay --faults {faults} --labels {labels} --learn", "labels", ROWS),
        (
            "backtest",
            "backtest --readings {readings} --set lateness=60 --report a.html",
            "readings",
            READINGS,
            FLAT,
        ),
        ("publish CSV", "publish --readings {readings}", "readings", READINGS, FLAT),
        ("publish JSON Lines", "publish --readings {lines}", "readings", READINGS, FLAT),
        ("publish topology", "publish --topology {registry}", "meters", (100, 10_000, 100_000)),
        ("publish faults", "publish --faults {faults}", "faults", EVENTS),
        ("assess", "assess {grid} {commands}", "commands", _COMMANDS, FLAT),
        ("assess a sheet", "assess {grid} {commands} --sheet", "steps", (1, 10, 100)),
        ("train dispatch", "train dispatch {grid} --commands {size}", "commands", (200, 400, 4000)),
        (
            "simulate",
            "simulate --readings a.csv --feeders {size} --seed {seed}",
            "feeders",
            (1, 3, 30),
        ),
        ("traffic", "traffic --kafka {kafka} --duration 0", "start", [1]),
        ("demo", "demo --duration 0", "start", [1]),
    ]
] + [
    *_training("meter", "storm", (1_000, 10_000, 100_000)),
    *_training("cause", "faults", ROWS),
    *_training("equipment", "equipment", ROWS),
    *_training("outage", "weather", (1_000, 4_000, 40_000)),
]
ON_REQUEST = [_command("adaptation", "adaptation --changes {size}", "changes", [1])]


def _readings(size: int, seed: int) -> pa.Table:
    return Utility(size, seed).readings(START)


def _as_list(readings: pa.Table) -> bytes:
    return b"[%b]" % b",".join(json_values(readings))


def _publishing(name: str, stream: str, make: Callable[[int, int], Any], sizes: Any) -> Case:
    def measure(desk: Desk, size: int) -> Cost:
        publish = partial(desk.client.publish, stream, make(size, desk.seed))
        publish()
        return repeat(publish, calls=_LEAST_CALLS)

    return Case(f"Client, {name}", stream, sizes, measure)


def _posting(name: str, stream: str, make: Callable[[int, int], bytes], sizes: Any) -> Case:
    def measure(desk: Desk, size: int) -> Cost:
        site, body = desk.inlet, make(size, desk.seed)

        def post() -> None:
            answer = site.http.post(f"/api/{stream}", content=body).raise_for_status()
            assert answer.json()["accepted"] == size

        post()
        return repeat(post, site.process.pid, max(_LEAST_CALLS, min(200, 500_000 // size // 3)))

    return Case(f"POST {name}", stream, sizes, measure)


_faults, _TABLES = partial(events, "faults"), (1, 1_000, 10_000, 100_000)
_JSON_LISTS = 1, 1_000, 4_000, 40_000  # the last nearly fills a body
SENDING = [
    _publishing("dicts", "readings", lambda *how: list(to_dicts(_readings(*how))), _BATCHES),
    _publishing("a table", "readings", _readings, _TABLES),
    _publishing("a data frame", "readings", lambda *how: _readings(*how).to_pandas(), _TABLES),
    _publishing("faults", "faults", _faults, _BATCHES),
    _posting("JSON", "readings", lambda *how: _as_list(_readings(*how)), _JSON_LISTS),
    _posting("Arrow", "readings", lambda *how: write_table(_readings(*how)), _TABLES),
    _posting("faults", "faults", lambda *how: json.dumps(_faults(*how)).encode(), _BATCHES),
]


def _live(name: str, line: str, time: str = FLAT, memory: str = FLAT) -> Case:
    def measure(live: Deployment, size: int) -> Cost:
        return live.with_redis(lambda: live.desk.command(line, size, **live.settings)[0])

    return Case(name, "meters", METERS, measure, time, memory)


def _query(path: str, growth: str = FLAT) -> Case:
    def measure(live: Deployment, _: int) -> Cost:
        def get() -> None:
            live.site.http.get(path).raise_for_status()

        get()
        return live.with_redis(partial(repeat, get, live.site.process.pid, _LEAST_CALLS))

    return Case(f"GET {path}", "meters", METERS, measure, growth, FLAT)


def _ask(live: Deployment, _: int) -> Cost:
    command = {"grid_id": GRID_ID, "device": "Elm-Ferry", "operation": "open"}

    def ask() -> None:
        answer = live.site.http.post("/api/assess", json=command | {"time": START.isoformat()})
        assert answer.json()["final"]

    ask()
    return live.with_redis(partial(repeat, ask, live.site.process.pid, _LEAST_CALLS))


def _read_alerts(live: Deployment, _: int) -> Cost:
    def read() -> None:
        alerts = live.client.subscribe(from_start=True, sources=["meter"], timeout=10)
        assert sum(1 for _ in islice(alerts, live.alerts)) == live.alerts

    return repeat(read)


def _restore(live: Deployment, size: int) -> Cost:
    """Into an empty Redis, since no worker may be running."""
    if not (live.desk.folder / f"backup-{size}.zip").exists():
        live.desk.command(_BACKUP, size, **live.settings)
    with local_redis() as url:
        line, settings = "restore backup-{size}.zip", live.settings | {"redis": url}
        return live.with_redis(
            lambda: live.desk.command(line, size, **settings)[0], Redis.from_url(url)
        )


def _steer(live: Deployment, size: int) -> Cost:
    """The mean of the four decisions, since each needs the one before."""
    if not (live.desk.folder / "pushed").exists():
        live.desk.command("train cause {faults} --label label --output pushed", ROWS[0])
    version = load_bundle(live.desk.folder / "pushed").version
    lines = ["undo cause --labels-by crew", "push pushed"]
    lines += ["rollback cause", f"promote cause {version}"]

    def decide() -> Cost:
        costs = [live.desk.command(f"models {line}", size, **live.settings)[0] for line in lines]
        seconds, megabytes, latencies, *_ = zip(*costs, strict=True)
        return Cost(np.mean(seconds), max(megabytes), np.ravel(latencies))

    return live.with_redis(decide)


_BACKUP = "backup backup-{size}.zip"
LIVE = [
    *map(_query, ["/api/alerts", "/api/incidents", "/api/meters/M-1", "/api/regions"]),
    *map(_query, [f"/api/grids/{GRID_ID}", "/api/models", "/api/pipeline", "/metrics"]),
    _query("/api/alerts.csv", LINEAR),
    Case("POST /api/assess", "meters", METERS, _ask, FLAT, FLAT),
    Case("Client, reading alerts", "meters", METERS, _read_alerts),
    _live("subscribe", "subscribe --from-start --timeout 1", LINEAR),
    _live("record", "record {fresh}", LINEAR, LINEAR),
    _live("replay a range", "replay --since 2027-01-01", LINEAR, LINEAR),
    _live("doctor", "doctor"),
    _live("backup", _BACKUP, LINEAR, LINEAR),
    Case("restore", "meters", METERS, _restore),
    _live("models list", "models list"),
    _live("models show", "models show cause"),
    Case("models undo, push, rollback, promote", "meters", METERS, _steer, FLAT, FLAT),
]


@cache
def _examples(size: int, seed: int, classes: int) -> tuple[Any, Any]:
    shares = [0.7, *[0.3 / (classes - 1)] * (classes - 1)]
    return make_classification(
        size, 12, n_informative=8, n_classes=classes, weights=shares, random_state=seed
    )


def _estimator(name: str, model: Any, classes: int = 4) -> list[Case]:
    verb = "fit_resample" if hasattr(model, "fit_resample") else "fit"

    @cache
    def warmed(seed: int) -> Any:
        return getattr(clone(model), verb)(*_examples(ROWS[1], seed, classes))

    def fit(desk: Desk, size: int) -> Cost:
        warmed(desk.seed)
        return repeat(partial(getattr(clone(model), verb), *_examples(size, desk.seed, classes)))

    def predict(desk: Desk, size: int) -> Cost:
        rows = _examples(ROWS[-1], desk.seed, classes)[0][:size]
        call = partial(warmed(desk.seed).predict_proba, rows)
        call()
        return repeat(call, calls=_LEAST_CALLS)

    cases = [Case(f"{name}.{verb}", "rows", ROWS, fit)]
    return cases + [Case(f"{name}.predict_proba", "rows", _BATCHES, predict)] * (verb == "fit")


ESTIMATORS = [
    *_estimator("WeightedNaiveBayes", models.WeightedNaiveBayes()),
    *_estimator("Lazy WeightedNaiveBayes", models.WeightedNaiveBayes(instance_weights="lazy")),
    *_estimator("BICNaiveBayes", models.BICNaiveBayes()),
    *_estimator("AdasynDHSD", models.AdasynDHSD()),
    *_estimator("DHSDExtraTrees", models.DHSDExtraTrees()),
    *_estimator("CostSensitiveTree", models.CostSensitiveTree()),
    *_estimator("CostSensitiveForest", models.CostSensitiveForest()),
    *_estimator("FactorizationMachine", models.FactorizationMachine(), classes=2),
]
