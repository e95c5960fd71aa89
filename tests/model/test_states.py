import pytest

from mesh.model.states import ending


@pytest.mark.parametrize(
    ("state", "reason", "words"),
    [
        ("failed", "exited with code 3", "failed: exited with code 3"),
        ("out_of_memory", "ran out of memory: it needed 2G.", "ran out of memory: it needed 2G"),
        ("cancelled", "cancelled by ana", "was cancelled by ana"),
        ("cancelled", "its job ended", "was cancelled: its job ended"),
        ("timeout", "", "timed out"),
    ],
)
def test_an_ending_says_nothing_twice(state, reason, words):
    assert ending(state, reason) == words
