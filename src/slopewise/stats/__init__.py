"""Standard errors, tests, fit quality and diagnoses."""
