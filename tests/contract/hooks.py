"""Steers most generated requests past the first checks, which random ones would never pass."""

import os
import zlib

import schemathesis

KINDS = {"bundles": "Bundle", "bundlesets": "BundleSet", "consumers": "Consumer", "configmaps": "ConfigMap", "secrets": "Secret"}


@schemathesis.hook
def before_call(ctx, case, kwargs):
    token = os.environ["AGENT_TOKEN" if case.path.endswith(("/claim", "/status")) else "ADMIN_TOKEN"]
    case.headers["Authorization"] = f"Bearer {token}"
    # One in four stays as it was generated.
    if "{name}" not in case.path or zlib.crc32(repr((case.path_parameters, case.body)).encode()) % 4 == 0:
        return
    is_object = case.path.endswith("{name}")
    # The test has stored a `kept` of each kind, and only `scratch` is replaced and deleted.
    name = "scratch" if is_object and case.method != "GET" else "kept"
    case.path_parameters = {"namespace": "default", "name": name}
    if not isinstance(case.body, dict):
        return
    if case.path.endswith("/claim"):
        case.body.update(agent="default", holder="contract")
    elif case.path.endswith("/status"):
        case.path_parameters["name"] = "leased"
        case.body["lease"] = os.environ["LEASE"]
    elif is_object:
        kind = KINDS[case.path.split("/")[4]]
        case.body.update(kind=kind, apiVersion="v1" if kind in ("ConfigMap", "Secret") else "sheaf.dev/v1")
        if isinstance(case.body.get("metadata"), dict):
            case.body["metadata"].update(case.path_parameters)
