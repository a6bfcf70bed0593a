"""Graph rewrites that need no device."""
