"""The source of Grafana's dashboards. `python -m dashboards.generate` writes their JSON."""

import warnings

# The older schema is the one that every Grafana can provision and import.
warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)
