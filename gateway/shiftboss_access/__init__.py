"""The access service: tokens, log-in codes, invitations, passkeys and TLS certificates."""
