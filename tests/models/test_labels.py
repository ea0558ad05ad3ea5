import pytest

from gridwarden.models.labels import class_named


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("Phase-Loss", "phase_loss"),
        ("tree_contact", "Tree contact"),
        ("PD", "PD"),
        ("Pd", "pd"),
        ("phase", None),
        ("", None),
    ],
)
def test_a_label_finds_its_class(label, name):
    assert class_named(label, ["phase_loss", "Tree contact", "pd", "PD"]) == name
