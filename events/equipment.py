"""A sample of an asset's condition."""

from pydantic import Field

from gridwarden.events.base import Attributes, Event, Identifier, Time


class EquipmentSample(Event):
    """What was measured on one asset at one time, such as the gases in its oil, in ppm."""

    event_id: Identifier
    asset_id: Identifier
    asset_type: Identifier = "transformer"
    """Chooses the model."""
    time: Time
    attributes: Attributes = Field(default_factory=dict)
