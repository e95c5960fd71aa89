"""Where the controller's truth is kept."""
