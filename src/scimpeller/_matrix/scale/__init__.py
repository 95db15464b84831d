"""From values on any usual scale back to counts. `recovery.py` is the entry."""
