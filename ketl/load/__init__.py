"""The third phase: publishing rows together with their ledger."""
