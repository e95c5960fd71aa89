"""A message that comes late, or twice, must change nothing that matters."""

from mesh.protocol.messages import Feed, Peer, Subscribe
from tests.controller.rig import Rig


def feeds_after(rig, message):
    rig.controller.receive(Peer("scheduler", "scheduler"), message, rig.now)
    letters = rig.controller.turn(rig.now, rig.now).letters
    return [feed for _, feed in letters if isinstance(feed, Feed) and feed.stream == message.stream]


def test_a_late_subscription_never_numbers_a_streams_feeds_again():
    rig = Rig()
    assert [feed.number for feed in feeds_after(rig, Subscribe(500))] == [0]
    assert [feed.number for feed in feeds_after(rig, Subscribe(900))] == [0]
    [gap] = feeds_after(rig, Subscribe(500))
    assert gap.number > 1 and not gap.changes
    assert feeds_after(rig, Subscribe(900)) == []  # still the one that is served
