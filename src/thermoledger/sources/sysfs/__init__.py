"""Linux thermal zones and hwmon sensors."""
