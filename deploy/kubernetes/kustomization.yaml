# Kafka and Redis are yours. Make the secrets first: see docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, console.yaml]
images:
  - {name: gridwarden, newName: gridwarden, newTag: 0.1.0}  # where you pushed it
# Its name follows its content, so a change restarts the pods.
configMapGenerator:
  - {name: gridwarden, files: [gridwarden.toml]}
