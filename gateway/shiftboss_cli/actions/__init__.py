"""Steps that several commands share: calls to the services, and the messages about them."""
