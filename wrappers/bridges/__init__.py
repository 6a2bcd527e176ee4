"""Between PettingZoo and the interfaces of Gymnasium and Stable-Baselines3."""
