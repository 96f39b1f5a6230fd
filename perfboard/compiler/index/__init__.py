"""Provides the compiler's integer arithmetic: symbolic sizes, index expressions, and guards over them."""
