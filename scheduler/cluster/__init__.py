"""Hosts on a Ray cluster. Ray supplies membership, processes and transport, and decides nothing."""
