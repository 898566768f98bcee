"""The inference engines that `--engine` can name."""
