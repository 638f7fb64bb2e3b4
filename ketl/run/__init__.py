"""Wiring, planning what changed, and executing the plan."""
