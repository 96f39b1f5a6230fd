"""Sets a project up: works out its settings and its CI workflows, and writes them without losing anything.

`plan` decides what to write. It learns about the project from `project` and `source`, gets the workflows' text from
`workflows`, and writes through `files`.
"""
