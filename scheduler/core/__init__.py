"""The scheduling state machine: events in, commands out, with no clock and no I/O."""
