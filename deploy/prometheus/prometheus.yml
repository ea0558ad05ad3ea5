global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  # The console speaks for the whole pipeline.
  - job_name: gridwarden
    authorization: {credentials_file: /run/secrets/prometheus_token}
    static_configs: [{targets: ["console:8080"]}]

  # Each worker's own memory and CPU. Compose's name server lists every replica.
  - job_name: gridwarden-workers
    dns_sd_configs: [{names: [worker], type: A, port: 8081}]
