"""The record of what was trained on and why: manifests, look-ups, verification and retention."""
