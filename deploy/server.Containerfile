# The server. From the repository's root: docker build -f deploy/server.Containerfile .
ARG BASE_IMAGE=debian:bookworm-slim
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

# The source comes last, so that a change to it rebuilds little.
COPY . .
RUN /opt/shiftboss/bin/pip install --no-cache-dir --no-deps . \
 && ln -s /opt/shiftboss/bin/shiftboss /usr/local/bin/

# A numeric user, or Kubernetes cannot verify that it is not root.
USER 10001:10001
WORKDIR /home/shiftboss
ENV SHIFTBOSS_HOME=/home/shiftboss/home
ENTRYPOINT ["tini", "--"]
CMD ["shiftboss", "serve", "server", "--listen", "0.0.0.0"]
