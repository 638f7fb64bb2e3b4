"""What ketl keeps between runs: the cache, run history and locks."""
