"""`on_conflict = "auto"`: settling conflicts by rule. `settle.py` is the way in."""
