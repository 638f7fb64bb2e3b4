"""The second phase: turning files into typed rows."""
