"""Running coding agents, confining them, and noticing what they change."""
