"""`gridwarden backtest`."""

import tomllib
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from gridwarden.cli.history.sources import Sources
from gridwarden.cli.options import grouped
from gridwarden.events.errors import InputError

if TYPE_CHECKING:
    from gridwarden.agents.replay import Replay
    from gridwarden.cli.history.opening import History
    from gridwarden.streams.settings import Settings

commands = typer.Typer()


def _of(side: str, name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=side)


_MODEL = "[TYPE=]BUNDLE", "Score with this bundle. May be repeated."
_CONFIG = "FILE", "Settings in TOML, over those in force."
_SET = "NAME=VALUE", "One setting, such as dispatch.loading=90. May be repeated."
Texts = list[str] | None


@commands.command()
@grouped
def backtest(
    sources: Sources,
    models: Annotated[Texts, _of("Candidate", "--model", *_MODEL)] = None,
    config: Annotated[Path | None, _of("Candidate", "--config", *_CONFIG)] = None,
    changes: Annotated[Texts, _of("Candidate", "--set", *_SET)] = None,
    learn: Annotated[bool, _of("Candidate", "--learn", "", "Learn from the labels.")] = False,
    old_models: Annotated[Texts, _of("Baseline", "--baseline-model", *_MODEL)] = None,
    old_config: Annotated[Path | None, _of("Baseline", "--baseline-config", *_CONFIG)] = None,
    old_changes: Annotated[Texts, _of("Baseline", "--baseline-set", *_SET)] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write a page of HTML.")
    ] = None,
) -> None:
    """Replay one history twice, and list the alerts that appear, vanish or move.

    Each side is the settings in force, changed by its own options.
    """
    from gridwarden.cli.history.opening import named_files, open_history
    from gridwarden.cli.history.replaying import check_output, report_learning, settings_for
    from gridwarden.cli.printing import progress_bar, show, tell
    from gridwarden.training.backtest.ledger import BASELINE, CANDIDATE, Ledger
    from gridwarden.training.backtest.report import score_rows, write_report
    from gridwarden.training.backtest.run import Backtest

    check_output("--report", report, ".html", sources)
    settings = settings_for(sources)
    old = _side(settings, old_models or [], old_config, old_changes or [], learn=False)
    new = _side(settings, models or [], config, changes or [], learn)
    with ExitStack() as stack:
        progress = stack.enter_context(progress_bar())
        history = stack.enter_context(open_history(sources, settings, progress))
        (baseline, was), (candidate, becomes) = old.start(history), new.start(history)
        test = Backtest(
            stack.enter_context(closing(Ledger())), baseline, candidate, settings.lateness
        )
        more_rejected = Counter[str]()
        for batch, reject in history.batches("Replaying twice", progress):
            for side, results in test.feed(batch):
                counts = {name: len(found) for name, found in results.rejections.items()}
                if side == BASELINE:
                    history.account(results, reject)
                    more_rejected.subtract(counts)
                else:
                    more_rejected.update(counts)
        findings = test.conclude()
        show(test.ledger.differences())
        if report:
            files = [Path(name).name for names in named_files(sources).values() for name in names]
            recorded = [sources.recording.name] if sources.recording else []
            about = {"History": ", ".join(recorded + files) or f"the topics of {settings.prefix}"}
            batches = (batch for batch, _ in history.batches("Plotting", progress))
            write_report(
                report, test, findings, batches, about | {BASELINE: was, CANDIDATE: becomes}
            )

    for name, account in history.counts.items():
        more = f"; the candidate rejects {more_rejected[name]:+,}" if more_rejected[name] else ""
        more = f"; {findings.labels:,} judge the meters' alarms" if name == "labels" else more
        tell(f"{name}: {account}{more}")
    report_learning(candidate, None)
    told = (f"{findings.changes[name]:,} {name}" for name in ("appeared", "vanished", "moved"))
    tell(f"alerts: {', '.join(told)}, {findings.changes['same']:,} unchanged")
    headings, *rows = score_rows(findings, test.rule.meter_days)
    for side, *cells in rows if test.rule.meters else []:
        figures = (f"{name.lower()} {cell}" for name, cell in zip(headings[1:], cells, strict=True))
        tell(f"{side.lower()}: {'; '.join(figures)}")
    if report:
        tell(f"Wrote {report}")


class _Side(NamedTuple):
    settings: "Settings"
    models: list[str]
    """Those that its own options name."""
    learn: bool
    words: list[str]

    def start(self, history: "History") -> tuple["Replay", str]:
        """Also says what it is."""
        from gridwarden.agents.replay import Replay
        from gridwarden.cli.history.replaying import models_in

        served = None if self.learn else history.served(models_in(self.models))
        words = "The settings in force" + (" and the versions that served" if served else "")
        words += f", with {'; '.join(self.words)}" if self.words else ""
        return Replay(history.streams, self.settings, learn=self.learn, served=served), words


def _side(
    usual: "Settings", models: list[str], config: Path | None, changes: list[str], learn: bool
) -> _Side:
    from gridwarden.models.bundle import load_bundle
    from gridwarden.streams.settings import Settings, load_settings, name_and_path

    options: dict[str, Any] = {}
    try:
        options = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except OSError as error:
        raise InputError(f"cannot read {config}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{config} is not valid TOML: {error}") from None
    for change in changes:
        _apply(change, options)
    if unknown := options.keys() - Settings.model_fields.keys():
        raise InputError(f"there is no setting {min(unknown)!r}")
    settings = load_settings(**options)
    models = [*(settings.models if "models" in options else ()), *models]
    bundles = [load_bundle(name_and_path(model)[1]) for model in models]
    words = [f"the {b.task} model “{b.name}”, version {b.version}" for b in bundles]
    words += [*([config.name] if config else []), *changes, *(["learning"] if learn else [])]
    return _Side(
        settings.model_copy(update={"models": (*usual.models, *models)}), models, learn, words
    )


def _apply(change: str, options: dict[str, Any]) -> None:
    name, sign, text = change.partition("=")
    if not (name and sign):
        raise InputError(f"a setting is given as NAME=VALUE, not {change!r}")
    *tables, key = name.strip().split(".")
    for table in tables:
        if not isinstance(options.setdefault(table, {}), dict):
            raise InputError(f"the setting {table} is not a table")
        options = options[table]
    try:
        options[key] = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        options[key] = text
