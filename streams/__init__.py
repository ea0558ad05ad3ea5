"""Topics, codecs, files, Kafka, Redis and the client."""
