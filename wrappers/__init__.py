"""Environments, turned into one batched and padded contract. Nothing here imports torch."""
