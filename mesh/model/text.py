"""Users' text, made safe for messages and terminals."""


def from_bytes(data: bytes) -> str:
    """Valid Unicode for any bytes; those that aren't UTF-8 appear as `\\xff`."""
    return data.decode("utf-8", "backslashreplace")


def valid(text: str) -> str:
    """Valid Unicode for text that may hold surrogates, as `sys.argv` does."""
    try:
        return from_bytes(text.encode("utf-8", "surrogateescape"))
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace").decode()


def printable(text: str) -> str:
    """One line that a terminal shows and doesn't obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in valid(text))


def quoted(text: str) -> str:
    """Bad input as an error message cites it: short, visible and in quotes."""
    return f'"{printable(text[:60])}{"..." if len(text) > 60 else ""}"'


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(word: str, known: list[str]) -> str:
    """The end of a message about an unknown name: the near match, or what there is."""
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in known}
    if near := get_close_matches(word[:100].lower(), by_lower, n=1):
        return f"Did you mean {quoted(by_lower[near[0]])}?"
    if not known:
        return "There are none."
    return f"Choose from {', '.join(sorted(known)[:20])}{', ...' if len(known) > 20 else ''}."
