"""Running a load on this machine's GPUs while recording them, for `tune` and `accept`."""
