"""What `replay` and `backtest` share around the engine."""

from collections.abc import Iterable
from pathlib import Path

from gridwarden.agents.replay import Replay
from gridwarden.cli.history.opening import named_files
from gridwarden.cli.history.sources import Sources
from gridwarden.cli.printing import tell
from gridwarden.events.errors import InputError
from gridwarden.models.bundle import load_bundle
from gridwarden.streams.settings import Settings, load_settings, name_and_path


def settings_for(sources: Sources, models: list[str] | None = None) -> Settings:
    addresses = {"kafka": sources.kafka, "redis": sources.redis, "prefix": sources.prefix}
    return load_settings(models=models, **addresses)


def models_in(bundles: Iterable[str]) -> set[str]:
    """The models that these values of `--model` replace."""
    named = ((name, load_bundle(folder).task) for name, folder in map(name_and_path, bundles))
    return {
        f"{task}/{name.lower() or 'transformer'}" if task == "equipment" else task
        for name, task in named
    }


def check_output(option: str, path: Path | None, suffix: str, sources: Sources) -> None:
    """Before the work rather than after it."""
    if path is None:
        return
    if suffix and path.suffix.lower() != suffix:
        raise InputError(f"{option} takes a file whose name ends in {suffix}, not {path}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    inputs = {Path(name).resolve() for names in named_files(sources).values() for name in names}
    recording = sources.recording and sources.recording.resolve()
    if path.resolve() in inputs or path.resolve().parent.parent == recording:
        raise InputError(f"{option} {path} would overwrite the input")


def report_learning(run: Replay, folder: Path | None) -> None:
    """Say what each model learned, and save those that changed."""
    from gridwarden.agents.learning.catalog import cards_in

    cards = [card for views in run.views.values() for card in cards_in(views)]
    taught = [card for card in cards if card.labels.learned or card.name in run.adopted]
    for card in taught or cards:
        promotions = sum(change.action == "promote" for change in card.log)
        told = f"{card.name} model: {card.labels.learned:,} labelled events learned, "
        if card.name not in run.adopted:
            evidence = next((each.evidence for each in card.candidates if each.evidence), None)
            why = (evidence and evidence.objection) or "no candidate proved better"
            tell(f"{told}nothing promoted{' or saved' if folder else ''}: {why}")
            continue
        told += f"{promotions:,} promoted, now version {card.serving}"
        if folder:
            # An asset's type is a user's text, and must not name a folder elsewhere.
            name = "".join(letter if letter.isalnum() else "-" for letter in card.name)
            run.adopted[card.name].save(folder / name)
            told += f"; saved in {folder / name}"
        tell(told)
