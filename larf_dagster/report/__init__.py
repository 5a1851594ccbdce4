"""What people read: plots, and the model card."""
