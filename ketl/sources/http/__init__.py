"""Talking to web servers."""
