"""The first phase: making files local and current."""
