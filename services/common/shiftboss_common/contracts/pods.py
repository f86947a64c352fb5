"""Constants shared by a Kubernetes pool and the pods that it creates."""

# This environment variable gives the path of the file that holds the pod's `Remote`.
CREDENTIAL_VARIABLE = "SHIFTBOSS_RUN_CREDENTIAL"
# An optional file beside the credential. It holds `PodSettings.to_json()`, which includes the
# server's `[agents]`.
SETTINGS_FILE = "settings.json"
# A pool's `problem` until its first checks are over.
CONNECTING = "It has not reached its cluster yet."
