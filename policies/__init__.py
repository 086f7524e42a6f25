"""Decisions only: a view of the fleet in, a decision with its reasons out."""
