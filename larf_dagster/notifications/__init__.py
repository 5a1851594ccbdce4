"""Tell a webhook about failed gates and runs, drift, releases and withdrawals."""
