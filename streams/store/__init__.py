"""What workers keep in Redis: shard leases, fenced commits and snapshots."""
