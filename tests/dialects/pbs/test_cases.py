"""Headers as people write them, and the attributes that Torque's source gives for each."""

import json
import re
from pathlib import Path

import pytest

from mesh.dialects.main import execute

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_header(case, torque, monkeypatch, capfd):
    # In this process, since starting three commands for each case would take most of the time.
    monkeypatch.chdir(torque.work)
    for name in ("MESH_DIR", "HOME"):
        monkeypatch.setenv(name, torque.env[name])
    Path("job.sh").write_bytes(case["script"].encode())
    status, expected = execute("qsub", ["job.sh"]), case["expect"]
    job, errors = capfd.readouterr()
    if "rejected" in expected:
        assert status and expected["rejected"] in errors and "line 2" in errors and not job
        return
    assert status == 0, errors
    assert execute("qstat", ["-f", "-1", job.strip()]) == 0
    shown = dict(re.findall(r"(?m)^    (\S+) = (.*)$", capfd.readouterr().out))
    execute("qdel", [job.strip()])
    assert {name: shown.get(name) for name in expected} == expected
