"""Matching what a person typed to a model's classes."""

from collections.abc import Collection


def class_named(label: str, classes: Collection[str]) -> str | None:
    """In any case, and with spaces or hyphens for underscores. An exact match comes first."""
    if label in classes:
        return label
    return next((name for name in classes if _plain(name) == _plain(label)), None)


def _plain(name: str) -> str:
    return name.lower().replace(" ", "_").replace("-", "_")
