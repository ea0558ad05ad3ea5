"""From meter readings to verdicts and episodes, one compiled stage per module."""
