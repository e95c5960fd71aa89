"""Slurm's and Torque's commands. They parse into the model and format from it, with no policy."""
