"""Talking to EC2: the client, its errors, the shared inventory, lookups, and the IAM policy that they need."""
