"""Has a kubeconfig's log-in plugin asked in the version of the protocol that it names."""

import json
from copy import copy

from lightkube.config.kubeconfig import SingleConfig
from lightkube.config.models import NameValue

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import one_line

_GROUP = "client.authentication.k8s.io"
_VERSIONS = [f"{_GROUP}/{version}" for version in ("v1", "v1beta1", "v1alpha1")]


def with_plugin_told(config: SingleConfig) -> SingleConfig:
    """The library refuses v1, whose answers are the same, and tells a plugin nothing."""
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
    """Return a sentence to follow a failed log-in, or "" if no plugin has a part in it."""
    if not (config.user and config.user.exec):
        return ""
    name = one_line(config.user.exec.command, 200)
    return f" Its plugin {name} must be on the server's PATH, and print a token without asking."
