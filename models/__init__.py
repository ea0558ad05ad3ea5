"""The estimators and their bundles."""
