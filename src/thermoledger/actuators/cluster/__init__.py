"""Marks on the nodes of Kubernetes and Slurm."""
