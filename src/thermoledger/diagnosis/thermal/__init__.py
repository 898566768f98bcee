"""A device's thermal model, and the estimates that follow from it."""
