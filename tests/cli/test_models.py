import sys

import pytest

from gridwarden.agents.learning import catalog
from gridwarden.cli.steering import Steering
from gridwarden.events.errors import InputError
from gridwarden.streams.settings import Settings
from tests.schooling import School, lessons


@pytest.fixture
def steering(monkeypatch):
    school = School()
    school.send(*lessons(0, 200))
    school.decide(catalog.rollback("cause", "[bold]Ana", "first", "\x1b[2Jdoubts"))
    monkeypatch.setattr(Steering, "_cards", lambda _: [school.card])
    return Steering(Settings())


def test_a_terminal_shows_who_when_and_why_as_plain_text(steering, monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "200")
    steering.overview()
    steering.show("Cause")
    shown = capsys.readouterr().out
    for words in ("[bold]Ana", "doubts", "labels against first", "Promotion: approval", "first *"):
        assert words in shown
    assert "\x1b[2J" not in shown


def test_mistakes_are_named_before_anything_is_sent(steering):
    with pytest.raises(InputError, match="not one of cause"):
        steering.show("causes")
    with pytest.raises(InputError, match="with a zone"):
        steering.undo("cause", None, "2027-01-02 08:00", None, "Ana", None)
    with pytest.raises(InputError, match="whose labels"):
        steering.undo("cause", None, None, None, "Ana", None)
