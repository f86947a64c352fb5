"""Makes a kubeconfig's log-in plugin get the protocol version that the kubeconfig names."""

import json
from copy import copy

from lightkube.config.kubeconfig import SingleConfig
from lightkube.config.models import NameValue

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import one_line

_GROUP = "client.authentication.k8s.io"
_VERSIONS = [f"{_GROUP}/{version}" for version in ("v1", "v1beta1", "v1alpha1")]


def with_exec_info(config: SingleConfig) -> SingleConfig:
    """Return a config whose exec plugin gets KUBERNETES_EXEC_INFO, which the library does not set.

    The library also rejects v1, so it is told v1beta1, whose responses are the same.
    """
    if not (config.user and config.user.exec):
        return config
    user, plugin = copy(config.user), copy(config.user.exec)
    if plugin.apiVersion not in _VERSIONS:
        raise FailedPrecondition(
            f'The log-in plugin of the context "{config.context_name}" has the apiVersion'
            f' "{one_line(plugin.apiVersion, 100)}"; write {_GROUP}/v1 in the kubeconfig.'
        )
    asked = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential"}
    info = json.dumps({**asked, "spec": {"interactive": False}})
    plugin.env = [*(plugin.env or ()), NameValue("KUBERNETES_EXEC_INFO", info)]
    plugin.apiVersion, user.exec = f"{_GROUP}/v1beta1", plugin
    return config._replace(user=user)


def plugin_advice(config: SingleConfig) -> str:
    """Return advice to add to a log-in error, or "" if the config has no plugin."""
    if not (config.user and config.user.exec):
        return ""
    name = one_line(config.user.exec.command, 200)
    return f" Its plugin {name} must be on the server's PATH, and print a token without asking."
