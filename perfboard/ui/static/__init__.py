"""The dashboard's pages as files: a comparison in one, or a whole site."""
