"""What `replay`, `record` and `backtest` share: where a history comes from, and its results."""
