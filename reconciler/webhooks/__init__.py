"""Admission and conversion webhooks: serving them, their certificate, and what the API server is told of them."""
