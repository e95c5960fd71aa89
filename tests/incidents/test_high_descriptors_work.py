"""A launch failed at a thousand nodes, because select() can't watch descriptors above 1023."""

import os
import resource

import psutil

from tests.support.needs import need


def test_every_agent_works_with_its_descriptors_numbered_above_1023(start_cluster, tmp_path):
    need(resource.getrlimit(resource.RLIMIT_NOFILE)[1] > 2048, "a descriptor limit over 2048")
    # Preloaded into every process, it takes the low numbers before Python starts.
    (source := tmp_path / "crowd.c").write_text(
        "#include <fcntl.h>\n#include <sys/resource.h>\n"
        "__attribute__((constructor)) static void crowd(void) {\n"
        "  struct rlimit r; getrlimit(RLIMIT_NOFILE, &r); r.rlim_cur = r.rlim_max;\n"
        "  setrlimit(RLIMIT_NOFILE, &r);\n"
        '  for (int fd = 0; fd >= 0 && fd < 1100;) fd = open("/dev/null", O_RDONLY | O_CLOEXEC);\n'
        "}\n"
    )
    library = tmp_path / "crowd.so"
    need(os.spawnlp(os.P_WAIT, "cc", "cc", "-shared", "-fPIC", "-o", library, source) == 0, "cc")
    cluster = start_cluster(up=False)
    cluster.env["LD_PRELOAD"] = str(library)
    cluster.up()
    assert cluster.mesh("run", "--", "cat", input="through").stdout == "through"
    for name in ("broker", "controller", "scheduler", "login", "n1"):
        assert (
            min(c.fd for c in psutil.Process(cluster.agent(name)["pid"]).net_connections()) > 1023
        )
        assert cluster.metric(name, "mesh_internal_errors_total") == 0
