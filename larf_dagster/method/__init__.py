"""The LARF method: refusal detection, the layer scan, scoring and selection."""
