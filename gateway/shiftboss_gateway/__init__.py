"""The HTTP gateway, which serves each public RPC at the route that its descriptor declares."""
