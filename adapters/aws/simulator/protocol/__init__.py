"""EC2's formats: requests, replies, errors and wildcard patterns."""
