"""An episode for each command that is dangerous, or whose verdict has got worse."""

from collections.abc import Iterator
from datetime import datetime

from gridwarden.events.dispatch import JUDGEMENTS, Assessment, Judgement
from gridwarden.events.outputs import Alert, ModelVersion, Severity, State, stable_id

_CHECKS = ModelVersion(name="interlocks-and-sweep", version="1")
_SEVERITIES: dict[Judgement, Severity] = {"dangerous": "high", "cannot_assess": "medium"}
_MOST_REASONS = 10


def after_answer(
    episodes: dict[str, Alert], key: str, earlier: Judgement | None, answer: Assessment
) -> Iterator[Alert]:
    """Move the command's episode in `episodes` on, and give the alerts that say so."""
    verdict, rank, open_alert = answer.verdict, JUDGEMENTS.index, episodes.get(key)
    if verdict in (earlier, "pending"):
        return
    if open_alert and rank(verdict) <= rank(open_alert.evidence["clears_at"]):
        yield from ended(episodes, key, answer.time, f"{answer.command_id} is now {verdict}.")
        return
    # A first answer is alarming only if it is dangerous.
    clears_at = open_alert.evidence["clears_at"] if open_alert else earlier or "cannot_assess"
    if rank(verdict) <= rank(clears_at):
        return
    state: State = "updated" if open_alert else "raised"
    episode = open_alert.episode if open_alert else stable_id("dispatch", key, answer.revision)
    change = f"was {earlier} and is now" if earlier else "is"
    kind = "verdict_worsened" if earlier else "dangerous_command"
    episodes[key] = Alert(
        id=stable_id(episode, state, answer.revision, verdict),
        episode=episode,
        source="dispatch",
        kind=open_alert.kind if open_alert else kind,
        state=state,
        severity="critical"
        if earlier and verdict == "dangerous"
        else _SEVERITIES.get(verdict, "low"),
        subject=answer.command_id,
        time=answer.time,
        onset=open_alert.onset if open_alert else answer.time,
        confidence=1,
        evidence={
            "summary": f"{answer.command_id} {change} {verdict}. {' '.join(answer.reasons[:1])}",
            "grid_id": answer.grid_id,
            "verdict": verdict,
            "reasons": answer.reasons[:_MOST_REASONS],
            "assessment": answer.id,
            "command": key,
            "clears_at": clears_at,
        },
        model=_CHECKS,
        topology_version=answer.topology_version,
    )
    yield episodes[key]


def ended(episodes: dict[str, Alert], key: str, time: datetime, why: str) -> Iterator[Alert]:
    if alert := episodes.pop(key, None):
        changes = {"id": stable_id(alert.episode, "cleared"), "state": "cleared"}
        evidence = alert.evidence | {"summary": why}
        yield alert.model_copy(
            update=changes | {"time": max(time, alert.time), "evidence": evidence}
        )
