"""The base of everything that is stored or sent."""

from msgspec import Struct


class Record(Struct, omit_defaults=True, gc=False):
    """Encoded by field name, so a later version can add a field with a default.

    Defaults are left out of the encoding, which makes them part of the stored format: changing one
    needs a migration. Records form no cycles, so the collector needn't walk 100,000 of them.
    """


class Value(Struct, omit_defaults=True, gc=False, frozen=True, cache_hash=True):
    """A record that never changes, and so can be shared and used as a key."""
