"""What a pipeline holds and has done, as data and as a page."""
