"""What can be checked of infra/ without a Docker engine or a Kubernetes cluster."""

import asyncio
import json
import uuid
from unittest.mock import Mock
from urllib.parse import urlsplit

import jsonschema
import pytest
from prefect.client.schemas import FlowRun
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.utilities.templating import find_placeholders
from ruamel.yaml import YAML

from spillflow.cluster.environment import GPU_ENVIRONMENT
from tests.project import REPOSITORY

INFRA = REPOSITORY / "infra"
KUBERNETES = "1.33"
IMAGE = "registry.example.com/team/spillflow:7"


def validate(resource):
    pytest.importorskip("kubernetes_validate").validate(resource, KUBERNETES, strict=True)


def template(kind):
    return json.loads((INFRA / "work-pools" / f"{kind}.json").read_text())


def documents(name):
    return list(YAML(typ="safe").load_all(INFRA / name))


def applied():
    (kustomization,) = documents("kubernetes/kustomization.yaml")
    return [each for name in kustomization["resources"] for each in documents(f"kubernetes/{name}")]


def resources(kind):
    return {each["metadata"]["name"]: each for each in applied() if each["kind"] == kind}


def render(configuration, kind, **values):
    """The job as that kind of worker prepares it, on the machine that publishes the server."""
    jsonschema.validate(values, template(kind)["variables"])
    # The templates name no block or variable, so the client is never asked.
    job = asyncio.run(
        configuration.from_template_and_values(template(kind), values, client=Mock([]))
    )
    with temporary_settings({PREFECT_API_URL: "http://127.0.0.1:4200/api"}):
        job.prepare_for_flow_run(FlowRun(flow_id=uuid.uuid4(), name="brave-otter"))
    return job


def kubernetes_pod(**values):
    worker = pytest.importorskip("prefect_kubernetes").KubernetesWorker
    job = render(worker.job_configuration, "kubernetes", **values).job_manifest
    pod = job["spec"]["template"]
    # Prefect's worker insists on these two here, and Kubernetes ignores them.
    del pod["spec"]["parallelism"], pod["spec"]["completions"]
    validate(job)
    return pod


def test_the_dask_cluster_is_valid_and_its_workers_ask_for_a_gpu():
    for resource in applied():
        validate(resource)
    pod = resources("Deployment")["spillflow-workers"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert {each["name"]: each["value"] for each in container["env"]} == GPU_ENVIRONMENT


def test_each_pod_of_the_dask_cluster_pulls_from_a_registry_with_a_secret():
    (image,) = documents("kubernetes/kustomization.yaml")[0]["images"]
    assert "." in image["newName"].partition("/")[0]
    for deployment in resources("Deployment").values():
        pod = deployment["spec"]["template"]["spec"]
        assert [container["image"] for container in pod["containers"]] == [image["name"]]
        assert resources("ServiceAccount")[pod["serviceAccountName"]]["imagePullSecrets"]


@pytest.mark.parametrize("kind", ["docker", "kubernetes"])
def test_a_pool_template_declares_what_it_uses(kind):
    used = {each.name for each in find_placeholders(template(kind)["job_configuration"])}
    assert used == set(template(kind)["variables"]["properties"])


def test_a_kubernetes_job_has_a_gpu_and_uses_what_the_manifests_make():
    pod = kubernetes_pod(image=IMAGE)
    (container,), (volume,) = pod["spec"]["containers"], pod["spec"]["volumes"]
    assert (container["image"], container["args"]) == (IMAGE, ["prefect", "flow-run", "execute"])
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert pod["spec"]["serviceAccountName"] in resources("ServiceAccount")
    assert "imagePullSecrets" not in pod["spec"]  # so that the account's apply
    assert volume["persistentVolumeClaim"]["claimName"] in resources("PersistentVolumeClaim")
    (admitted,) = resources("NetworkPolicy")["spillflow"]["spec"]["ingress"][0]["from"]
    assert admitted["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()


def test_a_kubernetes_job_takes_another_account_and_pull_secrets():
    secrets = [{"name": "ours"}]
    pod = kubernetes_pod(image=IMAGE, service_account_name="etl", image_pull_secrets=secrets)
    assert (pod["spec"]["serviceAccountName"], pod["spec"]["imagePullSecrets"]) == ("etl", secrets)


def test_a_kubernetes_job_must_be_given_an_image():
    with pytest.raises(jsonschema.ValidationError, match="'image' is a required"):
        kubernetes_pod()


@pytest.mark.parametrize("values", [{}, {"env": {"MORE": "1"}}])
def test_a_docker_job_reaches_the_compose_server_and_shares_its_volumes(values):
    worker = pytest.importorskip("prefect_docker").DockerWorker
    job, (compose,) = (
        render(worker.job_configuration, "docker", **values),
        documents("compose.yaml"),
    )
    own = compose["services"]["worker"]
    assert own["environment"].items() <= job.env.items()
    assert values.get("env", {}).items() <= job.env.items()
    assert urlsplit(job.env["PREFECT_API_URL"]).hostname in compose["services"]
    assert (job.networks, job.get_network_mode()) == ([f"{compose['name']}_default"], None)
    assert job.volumes == [f"{compose['name']}_{volume}" for volume in own["volumes"]]
    assert (job.image, job.command) == (own["image"], "prefect flow-run execute")
    host = pytest.importorskip("docker.types").HostConfig("1.44", **job.container_create_kwargs)
    assert [request["Capabilities"] for request in host["DeviceRequests"]] == [[["gpu"]]]


def test_compose_publishes_ports_on_loopback_only():
    services = documents("compose.yaml")[0]["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert ports == ["127.0.0.1:4200:4200"]
