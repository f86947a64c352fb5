"""The gRPC servicers, and the checks of who may call them."""
