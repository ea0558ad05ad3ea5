"""Naive Bayes: weighted for meters, and with BIC selection for fault causes."""
