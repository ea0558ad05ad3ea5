"""The deployment's files, before their own validators."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from gridwarden.streams.settings import Settings

CHECKOUT = Path(__file__).parents[2]
DEPLOY = CHECKOUT / "deploy"
SECRETS = "REDIS_PASSWORD", "OPERATOR_TOKEN", "PROMETHEUS_TOKEN", "GRAFANA_PASSWORD"


@pytest.mark.parametrize("name", SECRETS)
def test_a_missing_secret_stops_compose_and_the_advice_mends_it(project, name):
    others = project.make_passwords()
    del others[name]
    lines = [f"{name}=", *(f"{other}={value}" for other, value in others.items())]
    (project.folder / ".env").write_text("\n".join(lines))
    refusal = project.config()
    assert refusal.returncode != 0
    assert re.search(f"{name}.*Run deploy/passwords.sh", refusal.stderr)

    made = project.make_passwords()
    assert made.items() > others.items()
    assert len(set(made.values())) == len(SECRETS)
    assert (project.folder / ".env").stat().st_mode & 0o077 == 0
    assert project.config().returncode == 0


def test_compose_listens_on_loopback_keeps_its_data_and_simulates_only_if_asked(project):
    project.make_passwords()
    services = project.services()
    assert services.keys() - json.loads(project.config().stdout)["services"].keys() == {"traffic"}
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert not {"ports", "container_name"} & services["worker"].keys(), "it could not scale"
    for name in ("kafka", "redis", "prometheus", "grafana"):
        assert name in {volume["source"] for volume in services[name]["volumes"]}
    for service in services.values():
        assert all("healthcheck" in services[name] for name in service.get("depends_on", []))
        bound = [each["source"] for each in service.get("volumes", []) if each["type"] == "bind"]
        assert all(Path(source).exists() for source in bound)


def test_kafka_sends_the_host_to_the_port_that_is_published(project):
    (project.folder / ".env").write_text("KAFKA_PORT=29092")
    project.make_passwords()
    kafka = project.services()["kafka"]
    (port,), settings = kafka["ports"], kafka["environment"]
    assert port["published"] == "29092"
    assert f"HOST://:{port['target']}" in settings["KAFKA_LISTENERS"].split(",")
    assert "HOST://127.0.0.1:29092" in settings["KAFKA_ADVERTISED_LISTENERS"].split(",")
    assert [volume["target"] for volume in kafka["volumes"]] == [settings["KAFKA_LOG_DIRS"]]


def test_the_image_is_built_from_every_package_and_nothing_else():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    folders = project["tool"]["setuptools"]["package-dir"].values()
    lines = (CHECKOUT / ".dockerignore").read_text().splitlines()
    allowed = {line[1:] for line in lines if line.startswith("!")}
    assert "*" in lines
    assert allowed == {*folders, "pyproject.toml", "constraints.txt", "README.md", "deploy/image"}


def test_prometheus_accepts_its_settings_and_every_rule_passes_a_test(promtool):
    folder = DEPLOY / "prometheus"
    for arguments in ("check config --syntax-only prometheus.yml", "test rules rules_test.yml"):
        subprocess.run([promtool, *arguments.split()], cwd=folder, check=True)
    rules = re.findall(r"- alert: (\w+)", (folder / "rules.yml").read_text())
    tests = yaml.safe_load((folder / "rules_test.yml").read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check["exp_alerts"]} == set(rules)


def test_the_manifests_fit_the_schemas_of_kubernetes(kustomize):
    built = subprocess.check_output([kustomize, "build", DEPLOY / "kubernetes"])
    resources = list(yaml.safe_load_all(built))
    for resource in resources:
        kubernetes_validate.validate(resource, "1.33", strict=True)
    (settings,) = (each for each in resources if each["kind"] == "ConfigMap")
    assert Settings(**tomllib.loads(settings["data"]["gridwarden.toml"])).kafka == "kafka:9092"
    pods = [each["spec"]["template"]["spec"] for each in resources if each["kind"] == "Deployment"]
    mounted = [pod["volumes"][0]["configMap"]["name"] for pod in pods]
    assert mounted == [settings["metadata"]["name"]] * 2
