"""Decisions from one run on real hardware: tune, accept, compare and headroom. No I/O."""
