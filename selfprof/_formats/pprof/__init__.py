"""pprof's profile.proto: `schema` declares it, `writer` and `reader` convert."""
