"""Choosing a backend for a request, and ranking GPUs for outside schedulers."""
