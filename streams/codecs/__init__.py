"""Kafka record values to columns, and back."""
