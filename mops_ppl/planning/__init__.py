"""Planners: pure functions from one model to its optimal policy and value, and their Ops."""
