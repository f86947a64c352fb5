"""Rules and constants on which several services must agree, beyond the protos."""
