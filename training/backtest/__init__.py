"""One history under two sets of models or settings, and what differs."""
