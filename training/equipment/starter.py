"""Fit the shipped transformer model to public dissolved-gas samples."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gridwarden.events.errors import InputError
from gridwarden.models.bundle import Bundle
from gridwarden.models.gas import GAS_FEATURES, GASES, gas_features
from gridwarden.streams.files import read_table
from gridwarden.training.regions.starters import ADVICE
from gridwarden.training.tables.examples import Examples
from gridwarden.training.tables.fitting import train

CLASSES = {
    "正常": "normal",
    "局部放电": "partial_discharge",
    "低能放电": "low_energy_discharge",
    "高能放电": "high_energy_discharge",
    "低温过热": "low_thermal_fault",
    "中温过热": "medium_thermal_fault",
    "高温过热": "high_thermal_fault",
}
# The upper limits of condition 1 in IEEE C57.104-2008. The samples show few healthy transformers.
TYPICAL_PPM = {"h2": 100, "ch4": 120, "c2h6": 65, "c2h4": 50, "c2h2": 1}
_LABEL = "故障类型"


def build_transformer(folder: Path) -> Bundle:
    path = folder / "transformer-gas" / "samples.csv"
    table = read_table(path)
    table = table.rename_columns([name.lower() for name in table.column_names])
    if not {*GASES, _LABEL} <= set(table.column_names):
        raise InputError(f"{path} needs the columns {', '.join(GASES)} and {_LABEL}")
    features = gas_features(np.column_stack([table[gas] for gas in GASES]))
    labels = np.array([CLASSES.get(label, label) for label in table[_LABEL].to_pylist()])
    card = {
        "starter": True,
        "advice": ADVICE,
        "typical_ppm": TYPICAL_PPM,
        "data": "Dissolved-gas samples compiled from Chinese theses and utility records, "
        "github.com/alan-456/transformer-fault-dataset. Most are of faulty transformers, so the "
        "probabilities overstate faults among routine samples.",
    }
    examples = Examples(pa.table(list(features.T), names=GAS_FEATURES), labels)
    trained = train("equipment", examples, name="transformer", card=card).bundle
    # The record of the split is for the table of features, which no user has.
    return replace(trained, card={k: v for k, v in trained.card.items() if k != "split"})
