"""Actuators that hold a hardware setting: clocks, power limits and fans."""
