# What a pool's pods run. From the repository's root: docker build -f deploy/runner.Containerfile .
# The base is any Debian or Ubuntu with Python 3.11 or later to install, and Node.js 22 for agents.
ARG BASE_IMAGE=node:22-bookworm-slim
FROM ${BASE_IMAGE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      ca-certificates git python3-venv tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home --shell /bin/bash shiftboss

WORKDIR /usr/src/shiftboss
COPY pyproject.toml constraints.txt deploy/requirements.py ./
RUN python3 -m venv /opt/shiftboss \
 && python3 requirements.py >requirements.txt \
 && /opt/shiftboss/bin/pip install --no-cache-dir -c constraints.txt -r requirements.txt

# Packages of npm. Name fewer, or none, for a smaller image.
ARG AGENTS="@agentclientprotocol/claude-agent-acp@0.101.0 @agentclientprotocol/codex-acp@2.13.0 @google/gemini-cli@0.72.0 opencode-ai@1.19.5"
RUN [ -z "$AGENTS" ] || { npm install --global --no-audit --no-fund $AGENTS && rm -rf ~/.npm; }

# The source comes last, so that a change to it rebuilds little.
COPY . .
RUN /opt/shiftboss/bin/pip install --no-cache-dir --no-deps . \
 && ln -s /opt/shiftboss/bin/shiftboss /usr/local/bin/

# A numeric user, or Kubernetes cannot verify that it is not root.
USER 10001:10001
WORKDIR /home/shiftboss
ENTRYPOINT ["tini", "--"]
CMD ["shiftboss", "serve", "run"]
