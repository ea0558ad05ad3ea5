"""Fault causes and outage forecasts, over a changing map of regions."""
