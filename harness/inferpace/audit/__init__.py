"""Checking a baseline against implementations that are independent of its runtime."""
