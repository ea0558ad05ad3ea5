"""Each paper's comparison, rerun on public data. A module's `compare(folder)` yields its tables."""
