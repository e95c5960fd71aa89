"""Each shell completes with the script that is printed for it."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.needs import need

# Each prints the completions of $LINE. `mesh` stands in for the listing that ids come from.
LISTING = r"printf 'ID NAME\n12 a\n14_[2-9] b\n'"
DRIVERS = {
    "bash": f"""
        mesh() {{ {LISTING}; }}
        source "$SCRIPT"
        read -ra COMP_WORDS <<<"$LINE."
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        COMP_WORDS[-1]=${{COMP_WORDS[-1]%.}}
        _mesh; printf '%s\\n' "${{COMPREPLY[@]}}"
    """,
    # zsh's own widgets need a terminal, so these three print what they would offer.
    "zsh": f"""
        mesh() {{ {LISTING}; }}; compdef() {{ }}; _files() {{ }}
        compadd() {{ shift; print -rl -- ${{(M)@:#$PREFIX*}}; }}
        _describe() {{ compadd -- ${{${{(P)2}}%%:*}}; }}
        source "$SCRIPT"
        words=("${{(@s: :)LINE}}"); CURRENT=$#words; PREFIX=$words[-1]
        _mesh
    """,
    "fish": f"""
        function mesh; {LISTING}; end
        source "$SCRIPT"
        complete -C "$LINE" | cut -f1
    """,
}
EXPECTED = {
    "mesh rer": {"rerun"},
    "mesh submit --tasks-": {"--tasks-per-node"},
    "mesh node ": {"drain", "remove", "resume", "set"},
    "mesh node drain n1 --rea": {"--reason"},
    "mesh cancel ": {"12", "14"},
    "mesh submit -- ls --tasks-": set(),
}


@pytest.mark.parametrize("shell", DRIVERS)
def test_verbs_actions_options_and_ids(tmp_path, shell):
    need(shutil.which(shell), f"{shell} is not installed")
    script = tmp_path / "script"
    script.write_bytes(subprocess.check_output([sys.executable, "-m", "mesh", "completion", shell]))
    (tmp_path / "empty").mkdir()
    for line, expected in EXPECTED.items():
        variables = {"PATH": os.environ["PATH"], "HOME": tmp_path, "SCRIPT": script, "LINE": line}
        done = subprocess.run(
            [shell, "-c", DRIVERS[shell]],
            env=variables,
            cwd=tmp_path / "empty",
            capture_output=True,
            text=True,
            check=False,
        )
        assert (set(done.stdout.split()), done.stderr) == (expected, ""), line
