"""The life of a process: its terms, leader election, health, logs and endpoints."""
