from shiftboss.load.v1.load_pb2 import Reading
from shiftboss_common.text.units import GIB


def figures(load=0.5, **changes):
    """Return a sample of a lightly loaded machine, with the given fields overridden."""
    calm = {
        "load_per_core": load,
        "cores": 4,
        "memory_total_bytes": 100 * GIB,
        "memory_available_bytes": 50 * GIB,
        "disk_free_bytes": 40 * GIB,
        "disk_path": "/src",
    }
    return Reading(**calm | changes)
