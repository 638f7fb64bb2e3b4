"""The records of JSON APIs."""
