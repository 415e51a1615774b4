"""Plain data that the other packages exchange. Imports nothing else of selfprof."""
