"""Changes to a config that would reach another credential, or send one to another party.

Each function compares a run's values with trusted ones, and gives a problem for each such change.
"""

import glob
import ipaddress
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from spillflow.config.base import resolve_path
from spillflow.config.keys import leaves, steps_in
from spillflow.config.load import Pipeline
from spillflow.config.secrets import within_table_section
from spillflow.core.errors import ConfigError, Key
from spillflow.core.urls import is_url

Values = Mapping[str, Any]

_OPTIONS = "storage_options"
# Stores have many options that choose a credential or a server, so the harmless ones are listed.
_TUNING_OPTIONS = {
    *("block_size", "default_block_size", "cache_type", "default_cache_type", "max_concurrency"),
    *("timeout", "connect_timeout", "read_timeout", "max_pool_connections", "max_attempts"),
    *("requester_pays", "version_aware", "use_listings_cache"),
}
# A bucket is a name at one service, whose endpoint the options or the environment choose.
_BUCKET_URL = re.compile(r"(?:(?P<s3>s3a?)|gs|gcs)://[\w.-]+(?:/|\Z)", re.ASCII)
_CREDENTIAL_FILES = (
    *("/proc", "/run/secrets", "/var/run/secrets", "~/.aws", "~/.azure", "~/.config/gcloud"),
    *("~/.kube", "~/.netrc", "~/.pgpass", "~/.prefect/profiles.toml", "~/.ssh"),
)
_CREDENTIAL_FILE_VARIABLES = (
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AZURE_FEDERATED_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
)


def unsafe_setting_changes(trusted: Values, values: Values) -> list[ConfigError]:
    """What shows before validation: storage options, databases, notifications, and code."""
    before, after = _sensitive_options(trusted), _sensitive_options(values)
    in_use = set(map(_options_of, after))  # a section may go without any
    reasons = {
        key: "choose a credential, or where one is sent"
        for key in before | after
        if (key not in before or key not in after or before[key] != after[key])
        and not _is_anonymous(key, after.get(key))
        and _options_of(key) in in_use
    }
    before, after = _connections(trusted), _connections(values)
    reasons |= {
        key: "choose a database or a catalog, or send one other SQL"
        for key in before | after
        if before.get(key) != after.get(key)
    }
    if values.get("notify") not in (None, trusted.get("notify")):
        reasons["notify",] = "use another block, with that block's credentials"
    known = [code for _, code in _code(trusted)]
    reasons |= {key: "run other code" for key, code in _code(values) if code not in known}
    return _problems(reasons)


def unsafe_address_changes(trusted: Values, base: str, run: Pipeline) -> list[ConfigError]:
    """The run's paths and its cluster. Relative paths in `trusted` start at `base`."""
    values, known = run.layers.values, set()
    for key, text in leaves(trusted):
        if isinstance(text, str) and text and not _holds_data(key):
            with suppress(ValueError):
                path = resolve_path(text, base, run.date)
                known.add((_section_of(key), _service(path) if is_url(path) else path))
    options = [k for k, value in _sensitive_options(values).items() if not _is_anonymous(k, value)]
    reasons = _cluster_reasons(trusted, run) if options or _connections(values) else {}
    for key, text in leaves(values):
        if not isinstance(text, str) or text not in run.paths or _holds_data(key):
            continue
        path, section = run.paths[text], _section_of(key)
        if (section, _service(path) if is_url(path) else path) in known:
            continue
        if not is_url(path):
            if _reaches_credential_file(path):
                reasons[key] = "reach files that hold this machine's credentials"
        elif (*section, _OPTIONS) in map(_options_of, options):
            reasons[key] = "send the file's `storage_options` to another scheme or host"
        elif not _is_safe_without_options(path, section):
            reasons[key] = "send this machine's credentials to a host that the file does not name"
    return _problems(reasons)


def _problems(reasons: Mapping[Key, str]) -> list[ConfigError]:
    return [
        ConfigError(f"A deployment's run cannot {reason}. Change it in the pipeline file.", key)
        for key, reason in reasons.items()
    ]


def _sensitive_options(values: Values) -> dict[Key, Any]:
    return {
        key: value
        for key, value in leaves(values)
        if _OPTIONS in key[:-1] and key[-1] not in _TUNING_OPTIONS
    }


def _connections(values: Values) -> dict[Key, Any]:
    return {
        key: value
        for key, value in leaves(values)
        if within_table_section(key)[:1] in (("database",), ("catalog",), ("query",))
    }


def _options_of(key: Key) -> Key:
    return key[: key.index(_OPTIONS) + 1]


def _is_anonymous(key: Key, value: Any) -> bool:
    return key[-2:] == (_OPTIONS, "anon") and value is True


def _code(values: Values) -> Iterator[tuple[Key, Any]]:
    gate = values.get("validate")
    yield from ((key, step) for key, step in steps_in(values) if step.get("op") == "python")
    if isinstance(gate, dict) and gate.get("modules"):
        yield ("validate", "modules"), gate["modules"]


def _holds_data(key: Key) -> bool:
    """Whether a URL there is a value or an option, and so no place that the pipeline opens."""
    is_option = key[len(_section_of(key)) :][:1] == (_OPTIONS,)
    in_gate = key[2:4] if key[0] in ("sources", "outputs") else key[:2]
    is_argument = in_gate in (("validate", "expectations"), ("validate", "parameters"))
    return is_option or is_argument or key[0] == "vars"


def _section_of(key: Key) -> Key:
    """The section whose `storage_options` open the path at `key`."""
    match key:
        case ("fitted_from", *_):
            return ("export",)
        case ("transform", *_) | ("sources" | "outputs", _, "transform", *_):
            return ("source",)
        case ("outputs", _, "export", *_):
            return key[:3]
        case ("sources", *_):
            return key[:2]
        case ("source", "arrays", _, "table", *_):
            return key[:4]
    return key[:1]


def _service(url: str) -> str:
    """Who gets the requests for `url`. fsspec reads `a://x::b://y` as a chain of two."""
    if "::" in re.sub(r"\[[0-9a-fA-F:]+\]", "", url):
        return url
    if bucket := _BUCKET_URL.match(url):
        return "s3" if bucket["s3"] else "gs"
    return "/".join(url.split("/")[:3])


def _is_safe_without_options(url: str, section: Key) -> bool:
    """A download is anonymous. Other schemes, such as sftp and abfs, log in to the URL's host."""
    is_download = url.startswith(("http://", "https://")) and section[-1:] != ("export",)
    return _service(url) in ("s3", "gs") or (is_download and "::" not in url)


def _reaches_credential_file(pattern: str) -> bool:
    named = filter(None, map(os.environ.get, _CREDENTIAL_FILE_VARIABLES))
    places = [Path(each).expanduser().resolve() for each in (*_CREDENTIAL_FILES, *named)]
    for match in (pattern, *glob.iglob(pattern, recursive=True)):
        path = Path(match).resolve()
        for place in places:
            # A folder is read with all below it, but for hidden names.
            holds_it = place.is_relative_to(path) and "/." not in f"/{place.relative_to(path)}"
            if holds_it or path.is_relative_to(place):
                return True
    return False


def _cluster_reasons(trusted: Values, run: Pipeline) -> dict[Key, str]:
    """For a run with storage options, which its tasks carry to whoever is in the cluster."""
    before, cluster = trusted.get("cluster"), run.config.cluster
    before = before if isinstance(before, dict) else {}
    reasons: dict[Key, str] = {}
    if cluster.address not in (None, before.get("address")):
        reasons["cluster", "address"] = "send the file's credentials to another cluster"
    if cluster.host != before.get("host") and not _is_loopback(cluster.host):
        reasons["cluster", "host"] = "open a cluster that has credentials to other machines"
    return reasons


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False
