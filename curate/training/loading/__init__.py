"""Batches for training: a planner that sees only lengths, and two ways of reading what it plans."""
