"""For readers and writers of databases: their URLs, and connections through ADBC."""

import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from spillflow.core.errors import ConfigError, InputError, MissingInputError

SQLITE = "sqlite:///"
_POSTGRESQL = re.compile(
    r"postgres(?:ql)?://(?:[^@/:]*(?::(?P<password>[^@/]*))?@)?"
    r"(?P<place>[^/?@]*(?:/[^?@]*)?)(?:\?(?P<options>.*))?"
)
_PASSWORD_OPTION = re.compile(r"(?:^|&)(?:ssl)?password=([^&]*)")
_DRIVERS_PREFIX = re.compile(r"^(?:[A-Z_]+: )?(?:\[\w+\] )?(?:Failed to \w+ query: )?(?:ERROR: +)?")
_MAY_PASS = re.compile(
    "Connection refused|timeout expired|timed out|server closed the connection|starting up"
    "|shutting down|terminating connection|too many clients|deadlock detected|database is locked"
)
_LOCK_WAIT_MS = 120_000
_SQLITE_BATCH_ROWS = 65_536


def is_database_url(text: str) -> bool:
    """Whether its scheme is that of a database."""
    return text.startswith(("sqlite:", "postgres:", "postgresql:", "postgresql+"))


def place_of(url: str) -> str | None:
    """A database's URL without its user, password and options; `None` if it is malformed."""
    if url.startswith(SQLITE):
        return url
    parts = _POSTGRESQL.fullmatch(url)
    return f"postgresql://{parts['place']}" if parts else None


def passwords_in(url: str) -> list[str]:
    """The passwords that a database's URL holds, as they are spelled and as they are meant."""
    if (parts := _POSTGRESQL.fullmatch(url)) is None:
        return []
    spelled = [parts["password"], *_PASSWORD_OPTION.findall(parts["options"] or "")]
    return [form for each in spelled if each for form in (each, unquote(each))]


def quoted(name: str) -> str:
    """A name as SQL takes it, whatever it holds."""
    return '"' + name.replace('"', '""') + '"'


class DatabaseError(InputError):
    """What the database, or its driver, has refused."""


@dataclass(frozen=True)
class Database:
    """SQLite or PostgreSQL. It can be sent to a worker."""

    url: str = field(repr=False)

    @property
    def kind(self) -> str:
        """`sqlite` or `postgresql`."""
        return "sqlite" if self.url.startswith(SQLITE) else "postgresql"

    @property
    def file(self) -> str | None:
        """Its file, if it is one."""
        return self.url.removeprefix(SQLITE) if self.kind == "sqlite" else None

    def split(self, table: str) -> tuple[str | None, str]:
        """The schema and the name of a table. PostgreSQL's may be given as `schema.name`."""
        schema, dot, name = table.partition(".")
        return (schema, name) if dot and self.kind == "postgresql" else (None, table)

    def qualified(self, table: str) -> str:
        """A table's name in SQL."""
        return ".".join(quoted(part) for part in self.split(table) if part is not None)

    def parameter(self, number: int) -> str:
        """What stands for a bound value in SQL, counted from 1."""
        return f"{'?' if self.kind == 'sqlite' else '$'}{number}"

    @contextmanager
    def connect(self, writing: bool = False) -> Iterator["Session"]:
        """A connection, in which a transaction starts only with `BEGIN`, and ends with the block.

        Errors of the database become ours, without the password.
        """
        try:
            driver = importlib.import_module(f"adbc_driver_{self.kind}.dbapi")
        except ImportError:
            raise ConfigError(
                f"{place_of(self.url)} needs the package `adbc-driver-{self.kind}`. Install "
                f"Spillflow's `{self.kind}` extra."
            ) from None
        target = self.url
        if self.file is not None:
            if not writing and not os.path.isfile(self.file):
                raise MissingInputError(f"There is no SQLite database {self.file}.")
            target = f"file:{quote(self.file)}?mode={'rwc' if writing else 'ro'}"
        try:
            with driver.connect(target, autocommit=True) as connection:
                session = Session(self, connection)
                if self.file is not None:
                    session.rows(f"PRAGMA busy_timeout = {_LOCK_WAIT_MS}")
                yield session
        except (driver.Error, OSError, pa.ArrowException) as error:
            if not (isinstance(error, driver.Error) or re.search(r"\[(SQLite|libpq)]", str(error))):
                raise
            raise self._explained(error) from _cause(str(error))

    def _explained(self, error: Exception) -> DatabaseError:
        text = re.split(r"\n(?:Query was|query|LINE \d+):|SQLSTATE", str(error))[0]
        for password in passwords_in(self.url):
            text = text.replace(password, "***")
        text = " ".join(_DRIVERS_PREFIX.sub("", text).split())
        return DatabaseError(f"{place_of(self.url)}: {text}")


def _cause(text: str) -> Exception | None:
    """What tells a run that trying again may help."""
    return ConnectionError(found[0]) if (found := _MAY_PASS.search(text)) else None


class Session:
    """One connection."""

    def __init__(self, database: Database, connection: Any) -> None:
        self.database, self._connection = database, connection

    def execute(self, sql: str, *values: Any) -> int:
        """Runs a statement that gives no rows. If it changes some, counts those."""
        with self._connection.cursor() as cursor:
            if values:
                cursor.executemany(sql, [values])
                return int(cursor.rowcount)
            cursor.adbc_statement.set_sql_query(sql)
            return int(cursor.adbc_statement.execute_update())

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        """The few rows of a query."""
        with self.stream(sql, *values) as batches:
            table = batches.read_all()
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def value(self, sql: str, *values: Any) -> Any:
        """The first value that a query gives, or `None`."""
        return next((row[0] for row in self.rows(sql, *values)), None)

    @contextmanager
    def stream(self, sql: str, *values: Any) -> Iterator[pa.RecordBatchReader]:
        """The rows of a query, as they arrive."""
        with self._connection.cursor() as cursor:
            if self.database.file is not None:
                rows = {"adbc.sqlite.query.batch_rows": str(_SQLITE_BATCH_ROWS)}
                cursor.adbc_statement.set_options(**rows)
            cursor.execute(sql, values or None)
            yield cursor.fetch_record_batch()

    def insert(self, table: str, rows: pa.Table) -> None:
        """Adds rows to a table in bulk."""
        schema, name = self.database.split(table)
        with self._connection.cursor() as cursor:
            cursor.adbc_ingest(name, rows, "append", db_schema_name=schema)
