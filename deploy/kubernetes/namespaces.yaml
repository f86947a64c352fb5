apiVersion: v1
kind: Namespace
metadata:
  name: shiftboss
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Separate from the server's namespace, so that no run's pod can mount the server's volume or use
# its service account.
apiVersion: v1
kind: Namespace
metadata:
  name: shiftboss-runs
  labels:
    pod-security.kubernetes.io/enforce: restricted
