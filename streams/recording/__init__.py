"""Topics saved as Parquet, and read back in order of event time."""
