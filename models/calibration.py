"""Map a model's probabilities onto how often it turned out to be right."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from gridwarden.models.scorer import softmax_in_place


class Calibration(BaseModel):
    """softmax(scale · ln(p + floor) + bias), with one bias per class."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    scale: float = Field(gt=0, le=1e3)
    bias: tuple[Annotated[float, Field(ge=-1e3, le=1e3)], ...]
    floor: float = Field(gt=0, le=1)

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        scores = self.scale * np.log(probabilities + self.floor) + self.bias
        softmax_in_place(scores)
        return scores
