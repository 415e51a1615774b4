"""What every layer uses: errors, warnings, options and pacing."""
