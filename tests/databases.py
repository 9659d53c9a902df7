"""A PostgreSQL server of the tests' own, and databases as other programs use them."""

import contextlib
import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from spillflow.core.database import Database

PASSWORD = "p@ss/for-the-tests"


def postgresql_programs():
    """The folder of the server's programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    assert found, "PostgreSQL is not installed. `make test-ops` installs it."
    return Path(found).resolve().parent


@contextlib.contextmanager
def postgresql_server():
    """Listens only on a socket in a folder of its own. Yields its URL."""
    programs = postgresql_programs()
    # The server refuses to run as root.
    user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="postgresql-") as folder:

        def run(program, *arguments):
            command = [programs / program, "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **user)

        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, user["user"])
        login = ["--username=tests", "--pwfile=password", "--auth=password"]
        run("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-h '' -k {folder} -p 5432 -F -c timezone=Asia/Kathmandu"
        run("pg_ctl", "--log", "log", "--options", options, "--wait", "start")
        try:
            yield f"postgresql://tests:p%40ss%2Ffor-the-tests@/postgres?host={folder}&port=5432"
        finally:
            run("pg_ctl", "--mode", "immediate", "--wait", "stop")


class Scratch:
    """A test's database. `key` is how a pipeline file names it."""

    def __init__(self, url):
        self.url, self.database = url, Database(url)
        self.kind = self.database.kind
        self.key = url if self.kind == "sqlite" else {"env": "TEST_DATABASE"}

    def execute(self, *statements):
        with self.database.connect(writing=True) as session:
            for statement in statements:
                session.execute(statement)

    def rows(self, query):
        with self.database.connect(writing=True) as session:
            return session.rows(query)

    def records(self, table):
        with (
            self.database.connect(writing=True) as session,
            session.stream(f"SELECT * FROM {table}") as batches,
        ):
            return batches.read_all().to_pylist()

    def tables(self):
        sqlite = "SELECT name FROM sqlite_schema WHERE type = 'table'"
        postgresql = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'"
        return {name for (name,) in self.rows(sqlite if self.kind == "sqlite" else postgresql)}
