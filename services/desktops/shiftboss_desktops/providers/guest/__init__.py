"""The code that runs inside a desktop, on the host, in a container or in a task's sandbox.

It may import only the standard library and `shiftboss_common.processes.signals`, which is copied
into containers with it. `on_host` never runs in a container, so it may import all of
`shiftboss_common.processes`.
"""
