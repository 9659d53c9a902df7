"""For readers and writers of Delta tables: the log's name, and `deltalake`'s storage options."""

import os
from collections.abc import Mapping
from typing import Any

from spillflow.core.urls import is_url

LOG_FOLDER = "_delta_log"

_S3_NAMES = {
    **dict.fromkeys(("key", "username", "aws_access_key_id"), "AWS_ACCESS_KEY_ID"),
    **dict.fromkeys(("secret", "password", "aws_secret_access_key"), "AWS_SECRET_ACCESS_KEY"),
    **dict.fromkeys(("token", "aws_session_token"), "AWS_SESSION_TOKEN"),
    "endpoint_url": "AWS_ENDPOINT_URL",
    "region_name": "AWS_REGION",
    "anon": "AWS_SKIP_SIGNATURE",
    "requester_pays": "AWS_REQUEST_PAYER",
    "ServerSideEncryption": "AWS_SERVER_SIDE_ENCRYPTION",
    "SSEKMSKeyId": "AWS_SSE_KMS_KEY_ID",
    "BucketKeyEnabled": "AWS_SSE_BUCKET_KEY_ENABLED",
}
_S3_GROUPS = ("client_kwargs", "config_kwargs", "s3_additional_kwargs")


def delta_storage_options(path: str, storage_options: Mapping[str, Any]) -> dict[str, str]:
    """Options with which `deltalake` reaches `path` as fsspec does, and commits conditionally."""
    if not is_url(path):
        return {}
    given = dict(storage_options)
    for group in _S3_GROUPS:
        given.update(given.pop(group, None) or {})
    given = {name: value for name, value in given.items() if value is not None}
    if not path.startswith("s3"):
        return {name: _text(value) for name, value in given.items()}
    options = _profile(given["profile"]) if "profile" in given else {}
    options |= {_S3_NAMES[name]: _text(value) for name, value in given.items() if name in _S3_NAMES}
    if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        options.setdefault("AWS_ENDPOINT_URL", endpoint)
    if given.get("s3", {}).get("addressing_style") == "virtual":
        options["AWS_VIRTUAL_HOSTED_STYLE_REQUEST"] = "true"
    if given.get("verify") is False:
        options["allow_invalid_certificates"] = "true"
    for theirs, ours in (("connect_timeout", "connect_timeout"), ("timeout", "read_timeout")):
        if ours in given:
            options[theirs] = f"{round(given[ours] * 1000)}ms"
    options["AWS_ALLOW_HTTP"] = _text(options.get("AWS_ENDPOINT_URL", "").startswith("http://"))
    return options | {"AWS_CONDITIONAL_PUT": "etag"}


def _profile(name: str) -> dict[str, str]:
    """What s3fs takes from a profile in the AWS files, which `deltalake` cannot be pointed at."""
    from botocore.session import Session

    session = Session(profile=name)
    found = {
        "AWS_REGION": session.get_config_variable("region"),
        "AWS_ENDPOINT_URL": session.get_scoped_config().get("endpoint_url"),
    }
    if (credentials := session.get_credentials()) is not None:
        keys = credentials.get_frozen_credentials()
        found["AWS_ACCESS_KEY_ID"], found["AWS_SECRET_ACCESS_KEY"] = keys[:2]
        found["AWS_SESSION_TOKEN"] = keys.token
    return {option: value for option, value in found.items() if value}


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
