"""How the forests keep learning."""

from gridwarden.models.online.forests.by_grid import GridForestStudent
from gridwarden.models.online.forests.student import ForestStudent

__all__ = ["ForestStudent", "GridForestStudent"]
