"""What runs inside a desktop, here or in a container.

It may import only the standard library and `shiftboss_common.signals`, which is copied in with it.
`on_host` never runs in a container, and also has `shiftboss_common.process_identity`.
"""
