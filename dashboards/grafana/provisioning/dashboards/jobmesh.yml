apiVersion: 1
providers:
  - name: jobmesh
    folder: jobmesh
    type: file
    options:
      path: /etc/grafana/dashboards
