"""A page is a module with `layout(snapshot, query)`. A module named PAGE_something holds a part of that page."""
