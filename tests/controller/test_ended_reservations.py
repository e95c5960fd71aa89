"""A job that names a reservation runs only inside it, so it must not wait once that is gone."""

import pytest

from mesh.errors import InvalidError
from tests.controller.rig import ROOT, Rig


def outrunning_its_reservation():
    rig = Rig(node_lost_after=5)
    rig.call("change_reservation", ROOT, action="create", name="lab", users=["ana"])
    job = rig.submit(reservation="lab")
    rig.call("change_reservation", ROOT, action="delete", name="lab")
    assert rig.state(job) == "running"
    return rig, job


def test_it_is_cancelled_instead_of_requeued():
    rig, job = outrunning_its_reservation()
    rig.silent.update(rig.job(job)["nodes"])
    rig.advance(10)
    assert (rig.state(job), rig.job(job)["reason_code"]) == ("cancelled", "reservation_ended")


def test_its_rerun_is_refused():
    rig, job = outrunning_its_reservation()
    with pytest.raises(InvalidError, match="reservation"):
        rig.change("rerun", job)
    assert rig.state(job) == "running"
