"""Dagster resources: the settings, the store and the model."""
