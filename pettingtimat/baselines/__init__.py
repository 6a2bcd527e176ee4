"""MAT and MAPPO, as their papers have them, behind the same `Network` interface as TIMAT."""
