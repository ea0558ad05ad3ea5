"""The fitting of the transformer model."""
