"""The encrypted ZeroMQ link between agents and the broker."""
