"""What a meter can show, by the numbers that the compiled stages use."""

KINDS = (
    "normal",
    "leakage",
    # Voltage faults, from the least specific: a later one replaces an earlier one's episode.
    "undervoltage",
    "overvoltage",
    "lost_neutral",
    "phase_loss",
    "supply_loss",
    "short_circuit",
    "bad_data",
    "silent",
    "unknown",
)
(
    NORMAL,
    LEAKAGE,
    UNDERVOLTAGE,
    OVERVOLTAGE,
    LOST_NEUTRAL,
    PHASE_LOSS,
    SUPPLY_LOSS,
    SHORT_CIRCUIT,
    BAD_DATA,
    SILENT,
    UNKNOWN,
) = range(len(KINDS))
CLASSES = KINDS[:BAD_DATA]
"""The kinds that the model tells apart."""

STATES = ("raised", "updated", "cleared")
RAISED, UPDATED, CLEARED = range(len(STATES))
