"""What a pool and the pods that it makes agree on."""

# Names the file that holds the pod's `Remote`.
CREDENTIAL_VARIABLE = "SHIFTBOSS_RUN_CREDENTIAL"
# In the same folder, if at all: `PodSettings.to_json()`, with the server's `[agents]`.
SETTINGS_FILE = "settings.json"
# A pool's `problem` until its first checks are over.
CONNECTING = "It has not reached its cluster yet."
