"""Which processor reads which streams. A new stream is registered here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gridwarden.agents.processor import Processor
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Task, task_of
from gridwarden.models.bundle import Bundle, load_bundle, load_pretrained
from gridwarden.streams.settings import Settings, name_and_path
from gridwarden.streams.topics import (
    ACTIONS,
    ALERTS,
    COMMANDS,
    DECISIONS,
    EQUIPMENT,
    FAULTS,
    GRIDS,
    INCIDENTS,
    LABELS,
    METER_EVENTS,
    READINGS,
    REGIONS,
    SAMPLES,
    TOPOLOGY,
    VERDICTS,
    WEATHER,
    Stream,
)

Factory = Callable[[bool], Processor]
"""Makes an empty processor; the argument says whether it gets the whole feed, in order."""


@dataclass(frozen=True)
class Job:
    name: str
    streams: tuple[Stream, ...]
    changes: Stream | None
    """Its part of the topology, which every shard reads before any event."""
    prepare: Callable[[Settings], Factory]
    """Loads the models, once for all shards."""
    sharded: bool = False
    """Over as many shards as its topic has partitions. The slow streams need only one."""
    one_order: bool = False
    """All its events must be in order of time, not only those of each subject."""
    publishes_verdicts: bool = True
    tasks: tuple[Task, ...] = ()
    """Those whose models it scores with, and adopts new versions of."""
    follows: tuple[str, ...] = ()
    """The jobs that its ticks wait for. It gets records as they come, with their origins."""
    patience: float = 600
    """The most seconds that a tick waits for those jobs."""
    also_changes: tuple[Stream, ...] = ()
    interval: float = 0
    """The least seconds between its batches, if that is more than the setting `batch_wait`."""

    @property
    def inputs(self) -> tuple[Stream, ...]:
        return (*self.streams, *filter(None, [self.changes]), *self.also_changes)


def configured(settings: Settings, task: Task) -> dict[str, Bundle]:
    """A task's models as the settings name them: `TASK`, or `equipment/TYPE` for each type."""
    shipped: str = "transformer" if task == "equipment" else task
    bundles = {shipped: load_pretrained(shipped)}
    for model in settings.models:
        name, folder = name_and_path(model)
        bundle = load_bundle(folder)
        if name and bundle.task != "equipment":
            raise InputError(f"{model}: only equipment models take a type, not a {bundle.task} one")
        if bundle.task == task:
            bundles[name.lower() or shipped] = bundle
    return {f"{task}/{name}" if task == "equipment" else task: b for name, b in bundles.items()}


def served_bundle(settings: Settings, task: Task) -> Bundle:
    return configured(settings, task)[task]


# Each imports its processor late, so that a replay loads only what its files need.
def _meters(settings: Settings) -> Factory:
    from gridwarden.agents.meters.processor import MeterProcessor

    bundle = served_bundle(settings, "meter")
    return lambda whole: MeterProcessor(
        bundle,
        lateness=settings.lateness,
        whole_feed=whole,
        learning=settings.learning.enabled,
        settings=settings.meters,
        shards=settings.partitions if whole else 1,
    )


def _regions(settings: Settings) -> Factory:
    from gridwarden.agents.regions.processor import RegionProcessor

    bundles = served_bundle(settings, "cause"), served_bundle(settings, "outage")
    return lambda _: RegionProcessor(
        *bundles,
        lateness=settings.lateness,
        timezone=settings.timezone,
        learning=settings.learning.enabled,
        declared=settings.learning.declared,
    )


def _equipment(settings: Settings) -> Factory:
    from gridwarden.agents.equipment.processor import EquipmentProcessor

    models = configured(settings, "equipment")
    bundles = {model.partition("/")[2]: bundle for model, bundle in models.items()}
    return lambda _: EquipmentProcessor(
        bundles,
        lateness=settings.lateness,
        learning=settings.learning.enabled,
        declared=settings.learning.declared,
    )


def _dispatch(settings: Settings) -> Factory:
    from gridwarden.agents.dispatch.processor import DispatchProcessor

    bundle, learning = served_bundle(settings, "dispatch"), settings.learning.enabled
    return partial(DispatchProcessor, bundle, settings.dispatch, learning=learning)


def _incidents(settings: Settings) -> Factory:
    from gridwarden.agents.incidents.processor import IncidentProcessor

    return partial(IncidentProcessor, settings.incidents)


def _learner(scoring: Job, task: Task, settings: Settings) -> Factory:
    # Left until the first label, these would hold up a worker's alerts for about a second.
    import river.drift
    import river.metrics  # noqa: F401

    from gridwarden.agents.learning.processor import Learner

    def vet(model: str, bundle: Bundle) -> None:
        scoring.prepare(settings)(False).adopt(model, bundle)

    bundles = configured(settings, task)
    for model in settings.learning.declared.keys() - bundles.keys():
        if task_of(model) == task:
            raise InputError(f"learning.declared names {model}, but `models` has no bundle for it")
    return partial(Learner, task, bundles, settings.learning, vet=vet)


JOBS: tuple[Job, ...] = (
    Job(
        "meters",
        (READINGS, METER_EVENTS),
        TOPOLOGY,
        _meters,
        sharded=True,
        publishes_verdicts=False,
        tasks=("meter",),
    ),
    Job("regions", (WEATHER, FAULTS), REGIONS, _regions, one_order=True, tasks=("cause", "outage")),
    Job("equipment", (EQUIPMENT,), None, _equipment, tasks=("equipment",)),
    Job("dispatch", (COMMANDS,), GRIDS, _dispatch, tasks=("dispatch",)),
    Job(
        "incidents",
        (VERDICTS, *ALERTS.values(), ACTIONS),
        TOPOLOGY,
        _incidents,
        follows=("meters",),
        patience=0.5,
        interval=0.25,
        also_changes=(GRIDS, INCIDENTS),
    ),
)
JOBS += tuple(
    Job(
        f"learn-{task}",
        (SAMPLES[task], LABELS, DECISIONS),
        REGIONS if task == "outage" else None,
        partial(_learner, scoring, task),
        follows=(scoring.name,),
        interval=1,
    )
    for scoring in JOBS
    for task in scoring.tasks
)
