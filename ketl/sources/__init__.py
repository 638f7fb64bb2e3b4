"""Who publishes files, which ones there are, and how to reach them."""
