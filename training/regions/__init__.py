"""Simulated regions, and the fitting of the cause and outage models."""
