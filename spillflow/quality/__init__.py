"""The quality gate. Only `suite` and `results` import Great Expectations; workers need neither."""
