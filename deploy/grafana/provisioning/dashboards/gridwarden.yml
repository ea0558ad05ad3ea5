apiVersion: 1
providers:
  - name: Gridwarden
    type: file
    options: {path: /etc/grafana/dashboards}
