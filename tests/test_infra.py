"""What can be checked of infra/ without a Docker engine or a Kubernetes cluster."""

import json

import pytest
from prefect.utilities.templating import apply_values, find_placeholders
from ruamel.yaml import YAML

from spillflow.cluster.environment import GPU_ENVIRONMENT
from tests.project import REPOSITORY

INFRA = REPOSITORY / "infra"
KUBERNETES = "1.33"


def validate(resource):
    pytest.importorskip("kubernetes_validate").validate(resource, KUBERNETES, strict=True)


def template(kind):
    return json.loads((INFRA / "work-pools" / f"{kind}.json").read_text())


def test_the_dask_cluster_is_valid_and_its_workers_ask_for_a_gpu():
    resources = list(YAML(typ="safe").load_all(INFRA / "kubernetes" / "dask-cluster.yaml"))
    for resource in resources:
        validate(resource)
    workers = next(each for each in resources if each["metadata"]["name"] == "spillflow-workers")
    (container,) = workers["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert {each["name"]: each["value"] for each in container["env"]} == GPU_ENVIRONMENT


@pytest.mark.parametrize("kind", ["docker", "kubernetes"])
def test_a_pool_template_declares_what_it_uses(kind):
    used = {each.name for each in find_placeholders(template(kind)["job_configuration"])}
    assert used == set(template(kind)["variables"]["properties"])


def test_the_kubernetes_pool_makes_a_valid_job_with_a_gpu():
    variables = template("kubernetes")["variables"]["properties"]
    values = {name: each.get("default") for name, each in variables.items()}
    values.update(name="run", env=[], command=["prefect", "flow-run", "execute"])
    job = apply_values(template("kubernetes")["job_configuration"]["job_manifest"], values)
    pod = job["spec"]["template"]["spec"]
    # Prefect's worker insists on these two here, and Kubernetes ignores them.
    del pod["parallelism"], pod["completions"]
    validate(job)
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 1


def test_compose_publishes_ports_on_loopback_only():
    services = YAML(typ="safe").load(INFRA / "compose.yaml")["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert ports == ["127.0.0.1:4200:4200"]
