"""What runs inside a desktop, here or in a container.

It may import only the standard library and `shiftboss_common.processes.signals`, which is copied in
with it. `on_host` never runs in a container, so it may import that whole package.
"""
