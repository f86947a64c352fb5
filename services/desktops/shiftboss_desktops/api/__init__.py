"""The RPCs, the requests behind them, and the validation of their input."""
