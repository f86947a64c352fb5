"""The checks of `shiftboss doctor`."""
