"""Checks of the surroundings, each with how to mend what it finds."""
