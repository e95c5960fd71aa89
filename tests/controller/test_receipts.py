from tests.controller.rig import ROOT, Rig


def test_a_change_is_made_once_though_the_clock_leaps_during_a_restart():
    rig = Rig(nodes=1)
    first = rig.call("change_account", ROOT, "once", action="add", account="chem")
    rig.now += 86400
    rig.restart()
    rig.submit()
    assert rig.call("change_account", ROOT, "once", action="add", account="chem") == first
    rig.now += 3601
    rig.submit()
    assert rig.store.receipt(ROOT.uid, "once") is None
