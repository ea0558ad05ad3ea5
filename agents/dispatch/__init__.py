"""Dispatch commands: interlocks, the forest's opinion, and the sweep's final verdict."""
