"""The names that a provider and a desktop's session share."""

# Files in the session's folder. The provider writes the first two, and the session the others.
PASSWORD = "password"
XAUTHORITY = "xauthority"
READY = "ready"
LEADER = "leader"
# Only a sandboxed task's desktop has this folder. It holds the X socket and a copy of XAUTHORITY.
SHARED = "shared"

# TigerVNC's server is Xtigervnc on Debian, and Xvnc elsewhere.
X_SERVERS = ("Xtigervnc", "Xvnc")

CONTAINER_ROOT = "/opt/shiftboss"
CONTAINER_FOLDER = f"{CONTAINER_ROOT}/session"
CONTAINER_HOME = "/home/desktop"
CONTAINER_USER = "desktop"
CONTAINER_DISPLAY = 1
# The first argument of a container's program.
OFFLINE, ONLINE = "offline", "online"

# A display's ports are these plus its number.
VNC_PORTS = 5900
X_PORTS = 6000
CONTAINER_VNC_PORT = VNC_PORTS + CONTAINER_DISPLAY
CONTAINER_X_PORT = X_PORTS + CONTAINER_DISPLAY
