"""Writes the dashboards' JSON. A test checks that what is committed is current."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import cluster, control_plane, nodes

FOLDER = Path(__file__).parent / "grafana" / "dashboards"


def files() -> dict[str, str]:
    encode = JSONEncoder(sort_keys=True, indent=1).encode
    pages = cluster.DASHBOARD, control_plane.DASHBOARD, nodes.DASHBOARD
    return {f"{page.uid}.json": encode(page) + "\n" for page in pages}


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text)
