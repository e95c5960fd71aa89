"""The node agent: carries out the controller's orders on one host, through its launcher."""
