"""The meter job on other Python stream processors, measured beside a real worker."""
