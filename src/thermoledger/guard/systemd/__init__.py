"""Running under systemd: the units and the watchdog."""
