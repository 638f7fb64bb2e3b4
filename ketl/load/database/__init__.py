"""Tables in SQL databases. What differs between databases is in `dialects`."""
