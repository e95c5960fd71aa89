"""The data model. Commands import only the modules that don't need msgspec."""
