"""Deciding what a table needs. Nothing here calls a hook, a disk or a clock."""
