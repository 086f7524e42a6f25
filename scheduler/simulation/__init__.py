"""Drives the daemon's own core against modelled hardware and generated or recorded traffic."""
