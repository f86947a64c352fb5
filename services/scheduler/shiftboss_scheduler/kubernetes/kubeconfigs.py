"""Loads the kubeconfig for a pool's cluster. No error message quotes the file's secrets."""

import os
from collections.abc import Mapping
from pathlib import Path

from lightkube import ConfigError, KubeConfig
from lightkube.config.kubeconfig import SingleConfig

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import listing, one_line, suggestion
from shiftboss_common.text.toml_files import decode_text
from shiftboss_scheduler.kubernetes.settings import PoolSettings
from shiftboss_scheduler.kubernetes.yaml_files import parse_yaml

_LISTS = ("clusters", "contexts", "users")


def load_kubeconfig(
    settings: PoolSettings, home: Path, environment: Mapping[str, str]
) -> SingleConfig:
    if settings.in_cluster:
        try:
            return _chosen(KubeConfig.from_service_account(), "")
        except (ConfigError, KeyError, OSError):
            raise FailedPrecondition(
                "The server has no service account's token; run it in a pod that mounts one, or"
                " name a context in place of in_cluster."
            ) from None
    usual = [name for name in environment.get("KUBECONFIG", "").split(os.pathsep) if name]
    names = [settings.kubeconfig] if settings.kubeconfig else usual or ["~/.kube/config"]
    paths = [home / os.path.expanduser(name) for name in names]  # noqa: PTH111
    # As kubectl does, pass over the missing files of a list.
    configs = [_read(path) for path in [*filter(os.path.exists, paths)] or paths]
    context = settings.context or next(filter(None, (c.current_context for c in configs)), "")
    place = listing(str(config.fname) for config in configs)
    if not context:
        raise FailedPrecondition(f"The kubeconfig {place} has no current context; set context.")
    for config in configs:
        if context in config.contexts:
            return _chosen(config, context)
    known = [str(name) for config in configs for name in config.contexts]
    way_out = suggestion(context, known) if known else "add one."
    raise FailedPrecondition(
        f'The kubeconfig {place} has no context "{one_line(context, 100)}"; {way_out}'
    )


def _read(path: Path) -> KubeConfig:
    what = f"The kubeconfig {path}"
    try:
        if not path.is_file():  # Opening a named pipe would wait for ever.
            raise FailedPrecondition(f"{what} is missing; put it there, or set kubeconfig.")
        document = parse_yaml(decode_text(path.read_bytes(), str(path)), what) or {}
        # kubectl writes null for an empty list.
        document |= {name: document.get(name) or [] for name in _LISTS}
        document["current-context"] = str(document.get("current-context") or "")
        return KubeConfig.from_dict(document, path)
    except OSError as error:
        fault = f"cannot be read ({error.strerror})"
    except (AttributeError, KeyError, TypeError, ValueError):
        # These errors' messages quote the file.
        fault = "is not a list of clusters, contexts and users as kubectl writes them"
    raise FailedPrecondition(f"{what} {fault}; mend it, or set kubeconfig.")


def _chosen(config: KubeConfig, context: str) -> SingleConfig:
    try:
        if (chosen := config.get(context or None)) and chosen.user:
            return chosen
    except KeyError:
        pass
    raise FailedPrecondition(
        f'The context "{one_line(context, 100)}" lacks its cluster or its user; add that to'
        f" {config.fname}."
    )
