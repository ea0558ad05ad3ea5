"""Train and evaluate a model on a table of labelled rows."""
