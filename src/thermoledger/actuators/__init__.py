"""What thermoledger acts on. The guard's actuators are listed in `registry`."""
