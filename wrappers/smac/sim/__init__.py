"""The built-in simulator. It has SMAC's interface and figures, but its results are not the game's."""
