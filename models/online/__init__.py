"""Models that keep learning, and the trial that decides whether they have."""
