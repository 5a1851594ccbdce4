"""LoRA training, and the evaluation of what it did to a model's safety."""
