"""Simulated traffic, fitting, evaluation and reports."""
