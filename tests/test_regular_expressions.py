import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_group_is_repeated_possessively():
    """Debian 12's Python 3.11.2 matches those wrongly. An atomic group, (?>(?:X)*), is the same."""
    sources = [path for top in ("mesh", "agents", "broker") for path in (ROOT / top).rglob("*.py")]
    assert sources
    assert [path for path in sources if re.search(r"\)[*+?]\+", path.read_text())] == []
