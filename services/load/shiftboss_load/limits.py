"""Upper bounds on a reading's fields. The sampler keeps within them, and the service checks."""

MAX_CORES = 1 << 16
MAX_LOAD_PER_CORE = 100_000
MAX_MEMORY_BYTES = 1 << 50
MAX_DISK_BYTES = 1 << 60
MAX_PROCESSES = 1 << 22
MAX_SIMULATORS = 1000

MAX_TASKS = 1000
MAX_CAPABILITIES = 256
MAX_NAME_CHARACTERS = 128
MAX_PATH_CHARACTERS = 1024
