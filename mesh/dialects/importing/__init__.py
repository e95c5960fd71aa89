"""Another batch system's configuration, read into one plan that is applied whole or not at all."""
