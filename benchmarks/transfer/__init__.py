"""The parts of offline_transfer.py."""
