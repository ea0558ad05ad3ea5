"""Experiments on models that keep learning."""
