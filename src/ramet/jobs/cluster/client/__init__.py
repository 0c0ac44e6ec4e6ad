"""The side of a cluster run that stays on the user's machine."""
