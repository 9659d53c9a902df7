"""The compose file's own commands, as plain processes on loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
from ruamel.yaml import YAML

from tests.databases import PASSWORD, Scratch, postgresql_programs, postgresql_server
from tests.project import CATEGORIFY, REPOSITORY
from tests.servers import Prefect, answers, eventually, free_port, prefect_environment, program


class Compose:
    """The services, with this machine's stand-ins for the containers' addresses and folders."""

    def __init__(self, folder, sockets):
        self.folder, port = folder, free_port()
        self.url = f"http://127.0.0.1:{port}/api"
        text = (REPOSITORY / "infra" / "compose.yaml").read_text()
        text = re.sub(r"\$\{POSTGRES_PASSWORD[^}]*\}", PASSWORD, text)
        for there, here in {
            "0.0.0.0": "127.0.0.1",
            "//server:4200": f"//127.0.0.1:{port}",
            "//127.0.0.1:4200": f"//127.0.0.1:{port}",
            "@postgres/prefect": f"@/prefect?host={sockets}",
            ": /tmp/ui": f": {folder}/ui",
            ": /locks": f": {folder}/locks",
        }.items():
            assert there in text
            text = text.replace(there, here)
        self.services = YAML(typ="safe").load(text)["services"]
        path = [Path(sys.executable).parent, postgresql_programs(), os.environ["PATH"]]
        self._everywhere = {
            "PATH": os.pathsep.join(map(str, path)),
            "DO_NOT_TRACK": "1",
            "PGHOST": sockets,
            "PREFECT_SERVER_API_PORT": str(port),
            "PREFECT_WORKER_QUERY_SECONDS": "1",
        }

    def env(self, name):
        own = self.services[name]["environment"]
        return prefect_environment(self.folder / name, **self._everywhere, **own)

    def up(self, name):
        options = {"log": self.folder / f"{name}.log", "env": self.env(name), "cwd": self.folder}
        return program(self.services[name]["command"], **options)

    def exec(self, name, *arguments):
        options = {"env": self.env(name), "capture_output": True, "text": True}
        done = subprocess.run(arguments, cwd=self.folder, **options)
        assert done.returncode == 0, done.stdout + done.stderr

    def require_healthy(self, name):
        self.exec(name, *self.services[name]["healthcheck"]["test"][1:])

    def create_database(self, url):
        """What PostgreSQL's image does with its variables. Gives the new database's name."""
        given = self.services["postgres"]["environment"]
        user, password = given["POSTGRES_USER"], given["POSTGRES_PASSWORD"]
        role = f"CREATE ROLE {user} SUPERUSER LOGIN PASSWORD '{password}'"
        self.exec("postgres", "psql", url, "-c", role, "-c", f"CREATE DATABASE {user}")
        return user


def test_a_deployment_run_completes_through_the_compose_services(cpu_project, tmp_path_factory):
    cpu_project.configure(name="composed", transform=[CATEGORIFY]).add("a", c=["x", "y", "x"])
    with postgresql_server() as url:
        compose = Compose(tmp_path_factory.mktemp("compose"), re.search("host=([^&]+)", url)[1])
        database = Scratch(url.replace("/postgres?", f"/{compose.create_database(url)}?"))
        compose.require_healthy("postgres")
        with compose.up("server") as server:
            eventually(lambda: server.poll() or answers(f"{compose.url}/health"), "the server")
            assert server.poll() is None, (compose.folder / "server.log").read_text()
            compose.require_healthy("server")
            settings = httpx.get(compose.url.replace("/api", "/ui-settings"), trust_env=False)
            assert settings.json()["api_url"] == compose.url
            with compose.up("worker"):
                eventually(lambda: answers(f"{compose.url}/work_pools/spillflow"), "the pool")
                compose.exec("worker", "spillflow", "deploy", cpu_project.file)
                prefect = Prefect(compose.url, compose.env("worker"))
                deployment = prefect.get("/deployments/name/spillflow/composed")["id"]
                run = prefect.request("POST", f"/deployments/{deployment}/create_flow_run", {})
                ended = prefect.wait(run["id"])["state_type"]
                assert ended == "COMPLETED", (compose.folder / "worker.log").read_text()
        assert database.rows("SELECT state_name::text FROM flow_run") == [("Completed",)]
    assert cpu_project.column("c") == [3, 4, 3]
