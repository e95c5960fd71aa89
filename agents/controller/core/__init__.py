"""The controller's pure core. Start at `controller.py`; each verb has a file of its own."""
