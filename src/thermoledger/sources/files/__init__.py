"""Files that describe a machine: the guard's black box, and the topology."""
