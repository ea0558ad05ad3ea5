"""From thousands of alerts to the few incidents that an operator can act on."""
