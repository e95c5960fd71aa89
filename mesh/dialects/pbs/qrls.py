"""qrls: let held jobs start."""

from mesh.client import Client
from mesh.dialects.options import Table, honoured
from mesh.dialects.pbs import changes, command

TABLE = Table(honoured("-h", "u|o|s", "all are one hold"), changes.TASKS, *command.COMMON)


def main(words: list[str]) -> int:
    parsed = command.parse("qrls [OPTIONS] ID...", TABLE, words)
    changes.check_hold_types("qrls", parsed)
    client = Client()
    return changes.each("qrls", parsed, lambda job: changes.call(client, "release", job))
