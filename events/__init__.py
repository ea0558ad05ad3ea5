"""What travels: the event schemas and their columnar forms."""
