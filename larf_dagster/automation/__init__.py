"""The jobs, and the sensor and the schedule that launch them."""
