"""Diagnosis of assets from samples of their condition."""
