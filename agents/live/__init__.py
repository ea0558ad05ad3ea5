"""Running processors on Kafka and Redis, so that no fault loses or repeats an alert."""
