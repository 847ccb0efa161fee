"""Where sniffing still looks for `compile_pattern`."""
