"""Carries out operators' decisions, each once, and says what came of them."""

from collections.abc import Callable, Mapping

import numpy as np
from pydantic import BaseModel

from gridwarden.agents.learning.catalog import Ruling, ruling_view
from gridwarden.agents.learning.course import Course
from gridwarden.events.base import from_microseconds
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Decision
from gridwarden.models.bundle import Bundle, unpack_bundle

Vet = Callable[[str, Bundle], None]

_MOST_RULINGS, _MOST_UPLOADS, _MOST_MODELS = 200, 3, 32


class _Memory(BaseModel):
    ruled: list[str] = []
    uploads: dict[str, dict[int, str]] = {}
    """The parts so far of each push. One whose sender died is forgotten after a few more."""


class Decisions:
    def __init__(
        self, courses: Mapping[str, Course], open_course: Callable[[str], Course], vet: Vet
    ) -> None:
        self._courses, self._open_course, self._vet = courses, open_course, vet
        self._memory = _Memory()

    def take(self, decision: Decision) -> dict[str, str | None]:
        """Returns the views that change."""
        ruled = self._memory.ruled
        if decision.id in ruled or (decision.action == "push" and not self._complete(decision)):
            return {}
        try:
            message, accepted = self._carry_out(decision), True
        except InputError as error:
            message, accepted = str(error), False
        course = self._courses.get(decision.model)
        serving = course.versions.record.serving if course else None
        ruling = Ruling(id=decision.id, accepted=accepted, message=message, serving=serving)
        ruled.append(decision.id)
        views: dict[str, str | None] = {ruling_view(decision.id): ruling.model_dump_json()}
        if len(ruled) > _MOST_RULINGS:
            views[ruling_view(ruled.pop(0))] = None
        return views

    def state(self) -> np.ndarray:
        return np.frombuffer(self._memory.model_dump_json().encode(), np.uint8)

    def restore(self, state: np.ndarray) -> None:
        self._memory = _Memory.model_validate_json(state.tobytes())

    def _complete(self, decision: Decision) -> bool:
        uploads = self._memory.uploads
        parts = uploads.setdefault(decision.id, {})
        parts[decision.part] = decision.data or ""
        if len(uploads) > _MOST_UPLOADS:
            del uploads[next(iter(uploads))]
        return len(parts) >= decision.parts

    def _carry_out(self, decision: Decision) -> str:
        model, who = decision.model, (decision.time, decision.by, decision.reason)
        course = self._courses.get(model)
        if decision.action == "push":
            parts = self._memory.uploads.pop(decision.id)
            # After Redis is wiped, old pushes are read again.
            if course and decision.over not in (None, course.versions.record.configured):
                raise InputError(f"the settings have named another {model} bundle since this push")
            bundle = unpack_bundle("".join(text for _, text in sorted(parts.items())))
            if bundle.task != decision.task or not 0 < len(bundle.version) <= 100:
                raise InputError(f"{model} needs a {decision.task} bundle with a short version")
            if course is None and len(self._courses) >= _MOST_MODELS:
                raise InputError(f"there can be at most {_MOST_MODELS} types of equipment")
            self._vet(model, bundle)
            course = course or self._open_course(model)
            course.push(bundle, *who)
            return f"{model} now serves {course.versions.record.serving}, and learns on from it"
        if course is None:
            raise InputError(f"there is no model {model}; there is {', '.join(self._courses)}")
        before = course.versions.record.serving
        if decision.action == "undo":
            count = _undo(course, decision)
            done = f"undid the labels of {count:,} event{'s' * (count != 1)}; "
        else:
            getattr(course, decision.action)(decision.version, *who)
            done = ""
        after = course.versions.record.serving
        done += f"{model} " + (
            f"still serves {after}" if after == before else f"now serves {after}, not {before}"
        )
        if decision.action == "rollback":
            done += "; candidates wait for approval until the next promote, push or undo"
        return done


def _undo(course: Course, decision: Decision) -> int:
    if not (heard := course.intake.undo(decision)):
        times = [claim.time for case in course.ledger.between(0) for claim in case.claims]
        since = f"{from_microseconds(min(times)):%Y-%m-%d %H:%M} UTC" if times else None
        kept = f"; those kept go back to {since}" if since else ""
        raise InputError(f"no label of {course.name} matches{kept}")
    course.undo(min(heard), decision.time, decision.by, decision.reason)
    return len(heard)
