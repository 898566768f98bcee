"""Access to the operating system, shared by the actuators."""
