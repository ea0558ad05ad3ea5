"""Processors, and the Faust agents that run them."""
