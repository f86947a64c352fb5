"""What an agent needs to reach its model through a cloud account.

Such credentials open much more than the model, so only those that a variable names are given.
"""

from collections.abc import Iterable

from shiftboss_runner.sandbox.agents import settings
from shiftboss_runner.sandbox.agents.needs import Start
from shiftboss_runner.sandbox.spec import Grant

KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"

_BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"
# The hosts of each service, by region.
BEDROCK = ("bedrock-runtime.{}.amazonaws.com", "bedrock.{}.amazonaws.com")
MANTLE = ("bedrock-mantle.{}.api.aws",)
ANTHROPIC_ON_AWS = ("aws-external-anthropic.{}.api.aws",)


def aws(start: Start, region: object, service: Iterable[str] = BEDROCK) -> Grant:
    variables = start.with_prefix("AWS_")
    region = region or variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    region = region or "us-east-1"
    hosts = [host.format(region) for host in service]
    hosts += settings.hosts_of(start.with_prefix("AWS_ENDPOINT_URL").values())
    if _BEDROCK_KEY in variables and service != ANTHROPIC_ON_AWS:
        only = start.with_prefix(_BEDROCK_KEY, "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT")
        return Grant(variables=only, hosts=hosts)
    hosts += [f"{name}.{region}.amazonaws.com" for name in ("sts", "oidc", "portal.sso")]
    token = settings.named_by(start, "AWS_WEB_IDENTITY_TOKEN_FILE")
    return Grant(variables=variables, hosts=hosts) + token


def vertex(start: Start, regions: Iterable[object]) -> Grant:
    hosts = [f"{service}.googleapis.com" for service in ("aiplatform", "oauth2", "sts")]
    for region in filter(None, regions):
        hosts += [f"{region}-aiplatform.googleapis.com", f"aiplatform.{region}.rep.googleapis.com"]
    variables = start.with_prefix(
        KEY_FILE, "GOOGLE_CLOUD_", "GOOGLE_VERTEX_", "CLOUD_ML_", "VERTEX_"
    )
    return Grant(variables=variables, hosts=hosts) + settings.named_by(start, KEY_FILE)
