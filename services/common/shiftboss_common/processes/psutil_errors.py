"""What psutil raises when it cannot tell us about another process."""

import psutil

# psutil.Error alone is not enough. On macOS, a process that is protected or exiting can also give
# a plain OSError, or a SystemError out of psutil's C code.
UNREADABLE = (psutil.Error, OSError, SystemError)
