"""Layer-Aware Representation Filtering of fine-tuning data, as a Dagster pipeline."""
