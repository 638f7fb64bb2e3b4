"""Loaders that write Parquet, CSV or JSON Lines files to a folder or a store."""
