"""Dependencies that an update or a rerun brings in, long after the submission."""

import pytest

from mesh.errors import InvalidError
from tests.controller.rig import Rig


def test_a_new_dependency_that_fails_spares_the_tasks_that_have_started():
    rig = Rig()
    other, array = rig.submit(), rig.submit(array="1-3%1")
    rig.call("update", id=array, dependency=f"afterok:{other}")
    rig.end(other, exit_code=1)
    assert rig.rows(ids=[array]) == {f"{array}_1": "running", f"{array}_[2-3]": "cancelled"}
    rig.end(f"{array}_1")
    rig.change("rerun", f"{array}_1")
    assert rig.state(f"{array}_1") == "running"


def test_a_rerun_that_would_close_a_cycle_is_refused():
    rig = Rig()
    rig.submit(name="same")
    first, second = rig.submit(name="same", hold=True), rig.submit(name="same", hold=True)
    rig.call("update", id=first, dependency=f"afterany:{second}")
    rig.change("cancel", first)
    rig.call("update", id=second, dependency="singleton")
    with pytest.raises(InvalidError, match="cycle"):
        rig.change("rerun", first)
    rig.change("cancel", second)
    assert rig.change("rerun", first)["changed"] == [first]
