"""The network model, power flow and interlocks."""
