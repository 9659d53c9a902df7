"""What every layer uses: errors, types, format versions and locks."""
