"""Loaders for Delta Lake and Iceberg tables, written on the public Destination interface alone."""
