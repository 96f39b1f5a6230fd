"""The pull-request check, and the paired timing that nightlies and bisection share with it."""
