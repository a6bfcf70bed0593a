"""Pictures of a network: what to show, where to put it, and SVG and DOT."""
