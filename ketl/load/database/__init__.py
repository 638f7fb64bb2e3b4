"""Tables in SQL databases. `base` has the shared SQL, and each database has a module."""
