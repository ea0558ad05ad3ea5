"""Labelled commands simulated on a grid, the forest fitted to them, and the demo's grid."""
