"""Datasets, samplers, loaders and their workers."""
