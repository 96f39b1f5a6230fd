"""From torch functions to graphs."""
