"""Simulated meter readings, and the model that is fitted to them."""
