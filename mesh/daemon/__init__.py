"""What the broker and every agent do alike: logs, metrics, and being the only one of their name."""
